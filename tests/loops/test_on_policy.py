"""The on-policy additions, through the public classes."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecNormalize

from tests.support.algorithms import DUAL_CLIP, NORM_A2C, ON_POLICY, Calling, distance, logs, set_output, weights
from tests.support.envs import MIXED, VECTOR, Steady, several

BOLD = {"learning_rate": 0.03, "n_epochs": 5}


@pytest.mark.parametrize(
    ("subject", "base", "change"),
    [
        (DUAL_CLIP, {**BOLD, "dual_clip": None}, {"dual_clip": 1.05}),
        (DUAL_CLIP, {**BOLD, "dual_clip": 1.05}, {"dual_clip": 1.2}),
        (DUAL_CLIP, BOLD, {"value_clip": 0.01}),
        (DUAL_CLIP, {**BOLD, "clip_range_vf": 0.01}, {"clip_range_vf": None, "value_clip": 0.01}),
        (DUAL_CLIP, {**BOLD, "value_clip": 0.05}, {"value_clip": lambda progress: 0.05 * progress}),
        (DUAL_CLIP, BOLD, {"normalize_returns": True}),
        (DUAL_CLIP, BOLD, {"recompute_advantage": True}),
        (DUAL_CLIP, {"learning_rate": lambda progress: 0.01 * progress}, {"schedule_per_minibatch": True}),
        (NORM_A2C, {}, {"normalize_returns": False}),
    ],
)
def test_each_option_changes_the_update(subject, base, change, backend):
    plain, changed = (subject.make(backend=backend, **options).learn(48) for options in (base, base | change))
    assert distance(weights(plain), weights(changed)) > 1e-3


def frozen_critic(subject, env, backend, **options):
    """A critic that says 1, on statistics whose spread is 10."""
    model = subject.make(env, backend=backend, learning_rate=0, normalize_returns=True, n_steps=8, **options)
    set_output(model.policy.value_net, [1.0])
    model._return_moments = (8, 0.0, 100.0)
    return model


@pytest.mark.parametrize("subject", ON_POLICY, ids=str)
class TestReturnNormalisation:
    def test_the_critic_is_scaled_and_the_target_keeps_its_mean(self, subject, backend):
        model = frozen_critic(subject, Steady(spaces.Discrete(2), 10.0, 1, terminates=True), backend).learn(8)
        np.testing.assert_allclose(model.rollout_buffer.advantages, 0, atol=1e-5)
        assert logs(model)["train/value_loss"] == pytest.approx(0, abs=1e-9)
        assert (logs(model)["train/return_mean"], logs(model)["train/return_scale"]) == pytest.approx((10, 10))
        # Eight returns of 10 join eight of mean 0 and variance 100, but only after they were scaled.
        assert model._return_moments == pytest.approx((16, 5, 75))

    def test_bootstraps_are_scaled_too(self, subject, backend):
        # A time limit after step 5 and the rollout's end after step 8 each add 0.5 * 10, which makes 10 a fixed point.
        model = frozen_critic(subject, Steady(spaces.Discrete(2), 5.0, 5), backend, gamma=0.5).learn(8)
        np.testing.assert_allclose(model.rollout_buffer.returns, 10, atol=1e-5)

    def test_statistics_are_saved(self, subject):
        model = subject.make(normalize_returns=True).learn(32)
        model.save("agent")
        assert tuple(subject.cls.load("agent")._return_moments) == model._return_moments
        assert model._return_moments[0] == 32

    def test_warns_if_load_switches_it_off(self, subject):
        model = subject.make(normalize_returns=True).learn(32)
        model.save("agent")
        with pytest.warns(UserWarning, match=f"divided by {model._return_norm.current_scale():.3g}"):
            subject.cls.load("agent", normalize_returns=False)

    def test_warns_beside_reward_normalisation(self, subject):
        with pytest.warns(UserWarning, match="norm_reward=True"):
            subject.make(VecNormalize(several(subject.env)), normalize_returns=True).learn(1)


@pytest.mark.parametrize("space", [VECTOR, MIXED], ids=["flat", "dict"])
@pytest.mark.parametrize("normalize_returns", [False, True])
def test_recomputation_matches_a_plain_calculation(backend, space, normalize_returns):
    steps, checked = [], []

    def record(callback):
        names = ("rewards", "dones", "infos", "new_obs", "log_probs")
        steps.append({name: callback.locals[name] for name in names} | {"obs": callback.model._last_obs})

    class Checked(DUAL_CLIP.cls):
        def _recompute_advantages(self, buffer):
            scale = self._return_norm.current_scale()
            super()._recompute_advantages(buffer)

            def value(observations):
                return scale * self.policy.predict_values(self.policy.obs_to_tensor(observations)[0]).flatten()

            with torch.no_grad():
                advantage, advantages, values = 0, [], [value(step["obs"]) for step in steps]
                for step, now in zip(reversed(steps), reversed(values), strict=True):
                    goes_on = torch.tensor(~step["dones"])
                    following = value(step["new_obs"]) * goes_on
                    for env, info in enumerate(step["infos"]):
                        if info["TimeLimit.truncated"]:
                            following[env] = value(info["terminal_observation"]).item()
                    error = torch.tensor(step["rewards"]) + 0.9 * following - now
                    advantage = error + 0.9 * 0.8 * goes_on * advantage
                    advantages.insert(0, advantage)
            expected = {"advantages": advantages, "values": values, "log_probs": [step["log_probs"] for step in steps]}
            for name, rows in expected.items():
                table = torch.stack(rows).numpy()
                found = getattr(buffer, name)
                np.testing.assert_allclose(
                    found.ravel(), (table.T if buffer.generator_ready else table).ravel(), atol=1e-4
                )
            checked.append(scale)

    options = {"gamma": 0.9, "gae_lambda": 0.8, "recompute_advantage": True, "normalize_returns": normalize_returns}
    env = several(lambda: DUAL_CLIP.env(space))
    DUAL_CLIP.make(env, cls=Checked, backend=backend, **BOLD, **options).learn(48, Calling(record))
    assert any(info["TimeLimit.truncated"] for step in steps for info in step["infos"])
    assert len(checked) == BOLD["n_epochs"] - 1
    assert len(set(checked)) == (len(checked) if normalize_returns else 1)


def test_schedules_advance_evenly_by_minibatch(backend):
    seen = []
    model = DUAL_CLIP.make(
        backend=backend, schedule_per_minibatch=True, clip_range=lambda left: seen.append(left) or 0.2
    )
    model.learn(32)
    assert seen[-8:] == pytest.approx([7 / 8, 6 / 8, 5 / 8, 4 / 8, 3 / 8, 2 / 8, 1 / 8, 0])


@pytest.mark.parametrize("subject", ON_POLICY, ids=str)
def test_added_logs_describe_the_rollout(subject, backend):
    model = subject.make(backend=backend).learn(32, log_interval=None)
    buffer = model.rollout_buffer
    expected = {
        "log_prob_mean": buffer.log_probs.mean(),
        "value_mean": buffer.values.mean(),
        "return_mean": buffer.returns.mean(),
        "return_std": buffer.returns.std(),
        "advantage_mean": buffer.advantages.mean(),
        "advantage_std": buffer.advantages.std(),
    }
    assert {name: logs(model)[f"train/{name}"] for name in expected} == pytest.approx(expected, abs=1e-5)


def test_the_dual_clip_fraction_counts_where_it_acts(backend):
    def fraction(dual_clip):
        return logs(DUAL_CLIP.make(backend=backend, dual_clip=dual_clip, **BOLD).learn(16)).get(
            "train/dual_clip_fraction"
        )

    assert (fraction(None), fraction(1000)) == (None, 0)
    assert 0 < fraction(1.01) < 0.5


def test_a_single_advantage_is_not_normalised_to_nan(backend):
    model = NORM_A2C.make(backend=backend, n_steps=1, normalize_advantage=True).learn(5)
    assert all(tensor.isfinite().all() for tensor in weights(model).values())


@pytest.mark.parametrize("subject", ON_POLICY, ids=str)
def test_callbacks_can_change_advantages_at_the_rollouts_end(subject, backend):
    model = subject.make(backend=backend, vf_coef=0)
    before = weights(model)
    model.learn(32, Calling(rollout_end=lambda callback: callback.model.rollout_buffer.advantages.fill(0)))
    assert distance(weights(model), before) == 0


@pytest.mark.parametrize("subject", ON_POLICY, ids=str)
def test_stopping_keeps_the_last_observation_in_step_with_the_env(subject, backend):
    stop = Calling(lambda callback: callback.num_timesteps < 3)
    model = subject.make(backend=backend).learn(99, stop)
    np.testing.assert_array_equal(model._last_obs, stop.locals["new_obs"])


@pytest.mark.parametrize("subject", ON_POLICY, ids=str)
@pytest.mark.parametrize(("reward", "gamma", "shrinks"), [(90.0, 0.99, False), (90.0, 0.0, True), (90.0, 1.0, True)])
def test_a_growing_scale_raises_values_only_as_far_as_the_rewards_allow(subject, backend, reward, gamma, shrinks):
    model = frozen_critic(subject, Steady(spaces.Discrete(2), reward, 1, terminates=True), backend, gamma=gamma)
    set_output(model.policy.value_net, [5.0])
    scale = model.learn(8)._return_norm.current_scale()
    assert scale == pytest.approx((100 / 2 + 45**2) ** 0.5)
    assert scale * model.policy.value_net.bias.item() == pytest.approx(5 * (10 if shrinks else scale))


@pytest.mark.parametrize("env", ["CartPole-v1", "Acrobot-v1"])
@pytest.mark.parametrize("seed", range(3))
def test_the_scale_does_not_feed_on_itself(env, seed):
    # No return here is larger than 100. Unchecked, the scale passes a million in most of these runs.
    assert NORM_A2C.cls("MlpPolicy", env, seed=seed).learn(4000)._return_norm.current_scale() < 2000
