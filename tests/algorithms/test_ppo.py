"""The options that ``DualClipPPO`` adds to PPO."""

import numpy as np
import pytest
import torch

from tests.support.algorithms import DUAL_CLIP, Calling, distance, logs, weights
from tests.support.envs import MIXED, VECTOR, several

LARGE_UPDATES = {"learning_rate": 0.03, "n_epochs": 5}


@pytest.mark.parametrize(
    ("base", "change"),
    [
        ({**LARGE_UPDATES, "dual_clip": None}, {"dual_clip": 1.05}),
        ({**LARGE_UPDATES, "dual_clip": 1.05}, {"dual_clip": 1.2}),
        (LARGE_UPDATES, {"value_clip": 0.01}),
        ({**LARGE_UPDATES, "clip_range_vf": 0.01}, {"clip_range_vf": None, "value_clip": 0.01}),
        ({**LARGE_UPDATES, "value_clip": 0.05}, {"value_clip": lambda progress: 0.05 * progress}),
        (LARGE_UPDATES, {"normalize_returns": True}),
        (LARGE_UPDATES, {"recompute_advantage": True}),
        ({"learning_rate": lambda progress: 0.01 * progress}, {"schedule_per_minibatch": True}),
    ],
)
def test_each_option_changes_the_update(base, change, backend):
    plain, changed = (DUAL_CLIP.make(backend=backend, **options).learn(48) for options in (base, base | change))
    assert distance(weights(plain), weights(changed)) > 1e-3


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
    DUAL_CLIP.make(env, cls=Checked, backend=backend, **LARGE_UPDATES, **options).learn(48, Calling(record))
    assert any(info["TimeLimit.truncated"] for step in steps for info in step["infos"])
    assert len(checked) == LARGE_UPDATES["n_epochs"] - 1
    assert len(set(checked)) == (len(checked) if normalize_returns else 1)


def test_schedules_advance_evenly_by_minibatch(backend):
    seen = []
    model = DUAL_CLIP.make(
        backend=backend, schedule_per_minibatch=True, clip_range=lambda left: seen.append(left) or 0.2
    )
    model.learn(32)
    assert seen[-8:] == pytest.approx([7 / 8, 6 / 8, 5 / 8, 4 / 8, 3 / 8, 2 / 8, 1 / 8, 0])


@pytest.mark.quick
def test_the_dual_clip_fraction_counts_where_it_acts(backend):
    def fraction(dual_clip):
        return logs(DUAL_CLIP.make(backend=backend, dual_clip=dual_clip, **LARGE_UPDATES).learn(16)).get(
            "train/dual_clip_fraction"
        )

    assert (fraction(None), fraction(1000)) == (None, 0)
    assert 0 < fraction(1.01) < 0.5
