"""Samplers and pruners, by name."""

from collections.abc import Callable, Collection

from optuna import pruners, samplers

from sb3_ext._errors import UsageError

SAMPLERS: dict[str, Callable[..., samplers.BaseSampler]] = {
    "tpe": samplers.TPESampler,
    "gp": samplers.GPSampler,
    "random": samplers.RandomSampler,
}
# Each takes the steps between evaluations, those of one run, and those of a whole trial.
PRUNERS: dict[str, Callable[[int, int, int], pruners.BasePruner]] = {
    "median": lambda _, run, __: pruners.MedianPruner(n_warmup_steps=run // 3, n_min_trials=3),
    "hyperband": lambda interval, _, trial: pruners.HyperbandPruner(min(interval or trial, trial), trial),
    "none": lambda *_: pruners.NopPruner(),
}


def check_choice(what: str, name: str | None, known: Collection[str]) -> None:
    if name is not None and name not in known:
        raise UsageError(f"There is no {what} {name!r}. Choose from: {', '.join(known)}.")
