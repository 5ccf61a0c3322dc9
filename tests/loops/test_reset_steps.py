"""Training on a vector env uses the data that the same episodes give in a ``DummyVecEnv``, and no reset step."""

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import vector
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_ext.buffers import rollouts
from sb3_ext.demonstrations.sources import _from_buffer
from sb3_ext.loops.vector_env import VectorAdapter
from tests.support.algorithms import (
    DOUBLE_DQN,
    DQFD,
    DUAL_CLIP,
    EVERY_CLASS,
    NORM_A2C,
    RECURRENT,
    VALUE_CLIP,
    Calling,
    assert_agree,
    logs,
    played,
    weights,
)
from tests.support.vector_envs import EPISODE, IS_FINAL, KINDS, SEEN, TIME, Counting, counting, legal, length


def make(subject, env, **options):
    demonstrations = {"demonstrations": played(Counting(0))} if subject is DQFD else {}
    return subject.make(env, **demonstrations, **options)


def poisoning(model):
    """A callback that writes NaN into every stored step that starts from a final observation."""

    def poison(callback):
        buffer = model.rollout_buffer if hasattr(model, "rollout_buffer") else model.replay_buffer
        is_reset = buffer.observations[..., IS_FINAL] == 1
        for name in {"observations", "next_observations", "rewards", "log_probs", "advantages"} & vars(buffer).keys():
            getattr(buffer, name)[is_reset] = np.nan
        callback.poisoned += is_reset.sum()

    callback = Calling(rollout_end=poison)
    callback.poisoned = 0
    return callback


def learn_poisoned(subject, backend, **options):
    model = make(subject, counting("batched", 3, subject.action_spaces[0]), backend=backend, **options)
    model.learn(96, callback := poisoning(model))
    assert callback.poisoned > 15
    assert model.active_backend == backend
    assert all(weight.isfinite().all() for weight in weights(model).values())
    assert np.isfinite(list(logs(model).values())).all()
    return model


@pytest.mark.parametrize("subject", EVERY_CLASS, ids=str)
def test_no_class_trains_on_a_reset_step(subject):
    for backend in ["torch", "fused"] if subject.has_engine else ["torch"]:
        learn_poisoned(subject, backend, **({} if subject.on_policy else {"buffer_size": 48}))


@pytest.mark.parametrize("subject", EVERY_CLASS, ids=str)
def test_every_class_trains_in_the_same_step_mode(subject):
    model = make(subject, counting("SameStep", 3, subject.action_spaces[0])).learn(24)
    assert model._n_updates
    assert model.ep_info_buffer


@pytest.mark.parametrize(
    ("subject", "options"),
    [
        (VALUE_CLIP, {"schedule_per_minibatch": True, "rnd_coef": 1.0, "use_action_masks": True}),
        (DOUBLE_DQN, {"n_steps": 3, "rnd_coef": 1.0}),
        (DOUBLE_DQN, {"n_steps": 3, "prioritized_replay": True, "use_action_masks": True}),
        (DQFD, {"prioritized_replay": False}),
    ],
)
def test_no_option_trains_on_a_reset_step_and_the_backends_agree(subject, options):
    assert_agree(*(weights(learn_poisoned(subject, backend, **options)) for backend in ["torch", "fused"]))


def test_prioritized_sequences_leave_reset_steps_out():
    learn_poisoned(RECURRENT, "torch", prioritized_replay=True, use_action_masks=True, buffer_size=48)


def framed(env):
    return VecFrameStack(env, 2)


def normalized(env):
    env = VecNormalize(env, training=False, clip_obs=1.5)
    env.obs_rms.var *= 4
    return env


def wrapped(kind, wrap):
    return wrap(counting(kind) if kind == "dummy" else VectorAdapter(counting(kind)))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("wrap", [lambda env: env, framed])
@pytest.mark.parametrize("recompute", [False, True])
def test_advantages_are_those_of_the_same_episodes_in_a_dummy_vec_env(kind, wrap, recompute, backend):
    def estimates(kind):
        options = {"n_steps": 32, "learning_rate": 0.0, "recompute_advantage": recompute, "backend": backend}
        model = DUAL_CLIP.make(wrapped(kind, wrap), **options).learn(1)
        (batch,) = rollouts.minibatches(model.rollout_buffer, 999, 1.0, {})
        table = np.column_stack([batch.observations, batch.advantages, batch.targets])
        return np.unique(table[batch.observations[:, EPISODE - 4] < 6], axis=0)  # These episodes are whole.

    np.testing.assert_allclose(estimates(kind), estimates("dummy"), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("wrap", [lambda env: env, framed, normalized])
def test_replay_holds_the_transitions_of_a_dummy_vec_env(kind, wrap):
    def transitions(kind):
        buffer = DOUBLE_DQN.make(wrapped(kind, wrap), learning_starts=999, n_steps=3).learn(96).replay_buffer
        batch = buffer.sample(3000)
        table = np.column_stack([batch.observations, *batch[2:6]])
        return np.unique(table[table[:, batch.observations.shape[1] + EPISODE - 4] < 6], axis=0)

    np.testing.assert_array_equal(transitions(kind), transitions("dummy"))


def test_statistics_and_logs_count_only_transitions(backend):
    seen = {}

    def note(callback):
        buffer = callback.model.rollout_buffer
        seen["returns"] = buffer.returns[buffer.observations[..., IS_FINAL] == 0]

    model = VALUE_CLIP.make(counting("batched"), rnd_coef=1.0, backend=backend).learn(1, Calling(rollout_end=note))
    assert model._return_moments[0] == model._bonus_moments[0] == len(seen["returns"]) < 48
    assert logs(model)["train/return_mean"] == pytest.approx(seen["returns"].mean())


def test_off_policy_curiosity_counts_only_transitions():
    model = DOUBLE_DQN.make(counting("batched"), rnd_coef=1.0, learning_starts=999).learn(240)
    transitions = (model.replay_buffer.observations[:80, :, IS_FINAL] == 0).sum()
    assert model._bonus_moments[0] + len(model._waiting_inputs) // 4 == transitions


def test_a_rollout_of_only_reset_steps_is_skipped(backend):
    model = NORM_A2C.make(counting("batched", 1), n_steps=1, backend=backend).learn(6)
    assert model._n_updates == 4  # The episodes have one step and three.


def test_the_masks_at_a_time_limit_are_those_of_the_final_state():
    buffer = DOUBLE_DQN.make(counting("batched"), use_action_masks=True).learn(60).replay_buffer
    at_limit = buffer.timeouts != 0
    assert at_limit.any()
    np.testing.assert_array_equal(buffer._masks[at_limit, 1], legal(*buffer.next_observations[at_limit, :3].T))
    real = (buffer.observations[:20, :, IS_FINAL] == 0).nonzero()
    assert (buffer.actions[real].ravel() != buffer.observations[real][:, TIME] % 3).all()


def test_hindsight_goals_come_from_the_steps_own_episode():
    space = spaces.Dict(achieved_goal=SEEN, desired_goal=SEEN)
    envs = vector.TransformObservation(
        counting("batched"), lambda seen: dict.fromkeys(space, seen), single_observation_space=space
    )
    envs.compute_reward = lambda achieved, desired, infos: (achieved == desired).all(axis=1)
    goals = {"goal_selection_strategy": "episode", "n_sampled_goal": 1e9, "copy_info_dict": True}
    model = DOUBLE_DQN.make(
        envs, policy="MultiInputPolicy", replay_buffer_class=HerReplayBuffer, replay_buffer_kwargs=goals
    )
    seen = model.learn(60).replay_buffer.sample(500).observations
    assert (seen["achieved_goal"][:, :TIME] == seen["desired_goal"][:, :TIME]).all()
    assert not seen["achieved_goal"][:, IS_FINAL].any()
    assert seen["desired_goal"][:, TIME].all()


def test_a_buffer_gives_demonstrations_without_its_reset_steps():
    arrays = _from_buffer(DOUBLE_DQN.make(counting("batched"), learning_starts=99).learn(60).replay_buffer)
    env, episode, time, _ = arrays["observations"].T
    assert (time < length(env, episode)).all()
    assert (arrays["next_observations"][:, TIME] == time + 1).all()
