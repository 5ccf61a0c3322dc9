"""``VecNormalize``'s statistics as JSON, which keeps every bit of a float."""

from typing import Any

import numpy as np
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_ext._errors import UsageError
from sb3_ext.functional.observations import named_parts

Statistics = dict[str, Any]


def statistics_of(env: VecEnv) -> Statistics | None:
    if (normalizer := unwrap_vec_normalize(env)) is None:
        return None
    return {
        "observations": [{"key": key, **_moments(moments)} for key, moments in _observed(normalizer).items()],
        "returns": _moments(normalizer.ret_rms),
    }


def _observed(normalizer: Any) -> dict[str | None, RunningMeanStd]:
    return dict(named_parts(normalizer.obs_rms)) if normalizer.norm_obs else {}


def _moments(moments: RunningMeanStd) -> dict[str, Any]:
    return {"mean": np.asarray(moments.mean).tolist(), "var": np.asarray(moments.var).tolist(), "count": moments.count}


def apply_statistics(env: VecEnv, statistics: Statistics | None, *, training: bool) -> None:
    """Give the statistics to an env from the same config. Unless ``training``, they freeze and rewards stay raw."""
    normalizer = unwrap_vec_normalize(env)
    if normalizer is None and statistics is None:
        return
    if normalizer is None or statistics is None:
        raise _mismatch()
    observed = _observed(normalizer)
    if observed.keys() != {saved["key"] for saved in statistics["observations"]}:
        raise _mismatch()
    for saved in statistics["observations"]:
        _set(observed[saved["key"]], saved)
    _set(normalizer.ret_rms, statistics["returns"])
    if not training:
        normalizer.training = normalizer.norm_reward = False


def _set(moments: RunningMeanStd, saved: dict[str, Any]) -> None:
    mean, var = np.array(saved["mean"], np.float64), np.array(saved["var"], np.float64)
    if not mean.shape == var.shape == moments.mean.shape:
        raise _mismatch()
    moments.mean, moments.var, moments.count = mean, var, float(saved["count"])


def _mismatch() -> UsageError:
    return UsageError("The model was not trained with the normalisation that its config asks for.")
