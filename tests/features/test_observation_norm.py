"""``normalize_observations``: the scores that networks get, and when the statistics move."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.preprocessing import preprocess_obs

from tests.support.algorithms import (
    DOUBLE_DQN,
    DQFD,
    DUAL_CLIP,
    HUBER_SAC,
    HUBER_TD3,
    NORM_A2C,
    Calling,
    assert_identical,
    logs,
    played,
    weights,
)
from tests.support.envs import IMAGE, TORQUE, TWO_ACTIONS, VECTOR, Counter, InUnits, Noise, several
from tests.support.vector_envs import IS_FINAL, BatchedCounting

pytestmark = pytest.mark.quick
ON = {"normalize_observations": True}


def statistics(model, key=None):
    count, means, variances = model.policy.observation_normalizer.statistics(key)
    return count.item(), means.copy(), variances.copy()


def scores(backend, blocks, asked):
    space = spaces.Box(-np.inf, np.inf, np.shape(asked)[1:], np.float64)
    model = DUAL_CLIP.make(Noise(space), backend=backend, **ON)
    assert model.active_backend == backend
    for block in blocks:
        model._observation_norm.observe(np.array(block, float))
    inputs = model._observation_norm.normalized(np.array(asked, float))
    np.testing.assert_allclose(model.policy.extract_features(torch.tensor(asked, dtype=float)), inputs, rtol=1e-6)
    return inputs


def test_worked_values(backend):
    seen = [[1000, 101324.99, 0.1, 0], [2000, 101325.00, 0.1, 0], [3000, 101325.01, 0.1, 0]]
    expected = [[-1.2247, -1.2247, 0, 0], [0, 0, 0, 0], [1.2247, 1.2247, 0, 0], [10, -10, 0, 0]]
    np.testing.assert_allclose(scores(backend, [seen[:1], seen[1:]], [*seen, [1e9, 0, 5, 5]]), expected, atol=1e-4)


@pytest.mark.parametrize("backend", ["torch", "fused"])
@given(rows=arrays(np.int64, st.tuples(st.integers(1, 12), st.just(2)), elements=st.integers(-9, 9)), data=st.data())
def test_the_scores_depend_on_neither_units_nor_blocks(backend, rows, data):
    factor, offset = 10.0 ** data.draw(st.integers(-20, 20)), data.draw(st.sampled_from([0, 1e3, -1e7]))
    values, stds = (rows + offset) * factor, rows.std(axis=0)
    expected = np.divide(rows - rows.mean(axis=0), stds, out=np.zeros(rows.shape), where=stds > 0)
    blocks = np.split(values, [data.draw(st.integers(0, len(rows)))])
    np.testing.assert_allclose(scores(backend, blocks, values), expected, atol=1e-5)


@pytest.mark.parametrize("subject", [HUBER_TD3, DOUBLE_DQN], ids=str)
def test_off_policy_each_observation_counts_once_and_replay_keeps_it_raw(subject, backend):
    model = subject.make(several(lambda: Counter(subject.action_spaces[0]), 2), backend=backend, **ON).learn(100)
    assert model.replay_buffer.observations[:50, 0, 0].tolist() == list(range(50))
    assert statistics(model) == (100, pytest.approx(24.5), pytest.approx(np.var(range(50))))


@pytest.mark.parametrize("subject", [DUAL_CLIP, NORM_A2C], ids=str)
def test_on_policy_they_are_fixed_from_a_rollout_to_the_end_of_its_training(subject, backend):
    model, counts = subject.make(env := Counter(TWO_ACTIONS), n_steps=16, backend=backend, **ON), []
    model.learn(48, Calling(lambda _: counts.append(statistics(model)[0])))
    assert counts == [256] * 16 + [272] * 16 + [288] * 16
    assert (model.num_timesteps, env.count) == (48, 304)
    assert statistics(model) == (304, pytest.approx(151.5), pytest.approx(np.var(range(304))))
    model.learn(16)
    assert env.count == 320


def test_the_first_ratios_are_1(backend):
    model = DUAL_CLIP.make(Counter(TORQUE), n_epochs=2, learning_rate=0, backend=backend, **ON)
    with torch.no_grad():
        model.policy.action_net.weight.normal_()
    assert logs(model.learn(32, log_interval=None))["train/approx_kl"] < 1e-9


@pytest.mark.parametrize("subject", [DUAL_CLIP, DOUBLE_DQN], ids=str)
def test_a_vector_envs_reset_steps_do_not_count(subject, backend):
    count, means, _ = statistics(subject.make(BatchedCounting(), backend=backend, **ON).learn(96))
    assert count > 50
    assert means[IS_FINAL] == 0


def test_predict_never_moves_them(backend):
    model = HUBER_SAC.make(backend=backend, **ON).learn(20)
    before = weights(model)
    for deterministic in (False, True):
        model.predict(np.full((4, 3), 50.0), deterministic=deterministic)
    assert_identical(weights(model), before)


def test_every_network_takes_raw_observations():
    model = HUBER_TD3.make(InUnits(Noise(), 1000, 5000), **ON).learn(20)
    raw, (_, means, variances) = model.replay_buffer.sample(4).observations, statistics(model)
    for network in (model.actor, model.actor_target, model.critic, model.critic_target):
        features = network.extract_features(raw, network.features_extractor)
        np.testing.assert_allclose(features, (raw.numpy() - means) / variances**0.5, atol=1e-5)


def test_only_boxes_that_are_no_images_are_normalised():
    parts = {"grid": spaces.Box(0, 900, (2, 2), np.int32), "level": spaces.Box(0, 5e3, ()), "camera": IMAGE}
    space = spaces.Dict(**parts, room=spaces.Discrete(3), doors=spaces.MultiBinary(2))
    model = HUBER_SAC.make(Noise(space), **ON).learn(12)
    assert model.policy.observation_normalizer.shapes == {"grid": (2, 2), "level": ()}
    np.testing.assert_allclose(
        statistics(model, "grid")[1], model.replay_buffer.observations["grid"][:12].mean(0).ravel()
    )
    DUAL_CLIP.make(env := Noise(spaces.Discrete(3)), **ON).learn(16)
    assert len(env.actions) == 16


def test_casting_the_policy_keeps_their_precision():
    model = DUAL_CLIP.make(InUnits(Noise(), 0.01, 101325), **ON).learn(16)
    before = weights(model)
    model.policy.double().float().to("cpu", torch.float32)
    assert_identical(weights(model), before)


def test_they_start_from_a_loaded_buffer(backend):
    earlier = HUBER_SAC.make(buffer_size=20).learn(30)
    earlier.save_replay_buffer("buffer")
    model = HUBER_SAC.make(backend=backend, normalize_returns=True, **ON)
    model.load_replay_buffer("buffer")
    model.set_logger(earlier.logger)
    model.train(1)
    assert statistics(model)[:2] == (20, pytest.approx(earlier.replay_buffer.observations.mean(axis=0)[0], abs=1e-6))
    assert model._return_moments[0] == 20


def test_demonstrations_count_once(backend):
    np.savez("expert.npz", **played(Noise(VECTOR, TWO_ACTIONS), 24))
    options = {"demonstrations": "expert.npz", "backend": backend, "normalize_returns": True, **ON}
    DQFD.make(Noise(VECTOR, TWO_ACTIONS), **options).learn(10).save("model")
    model = DQFD.cls.load("model", Noise(VECTOR, TWO_ACTIONS)).learn(10)
    assert statistics(model)[0] == model._return_moments[0] == 44


class Bypassing(ActorCriticPolicy):
    def extract_features(self, obs, features_extractor=None):
        return self.features_extractor(preprocess_obs(obs, self.observation_space))


class Extending(ActorCriticPolicy):
    def extract_features(self, obs, features_extractor=None):
        return super().extract_features(obs, features_extractor)


def test_a_users_policy_normalises_or_is_refused():
    ours, theirs = (DUAL_CLIP.make(policy=each, backend="torch", **ON).learn(16) for each in (Extending, "MlpPolicy"))
    assert_identical(weights(ours), weights(theirs))
    assert isinstance(ours.policy, Extending)
    with pytest.raises(ValueError, match=r"normalize_observations.*extract_features"):
        DUAL_CLIP.make(policy=Bypassing, backend="torch", **ON).learn(16)
