"""Samplers and pruners, by name."""

import warnings
from collections.abc import Callable, Collection, Mapping
from typing import Any

import optuna
from optuna import pruners, samplers
from optuna.distributions import BaseDistribution
from optuna.exceptions import ExperimentalWarning
from optuna.trial import FrozenTrial, TrialState

from sb3_ext._errors import UsageError
from sb3_ext.tuning import marks
from sb3_ext.tuning.definitions import without_optuna_notices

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


def sample(
    sampler: str, seed: int, space: dict[str, BaseDistribution], trials: list[FrozenTrial], fixed: Mapping[str, Any]
) -> dict[str, Any]:
    """Parameters for a new trial, from a copy of the study in memory, so that the real one gets them in one write.

    The copy leaves out a baseline that lies outside the space. Optuna models only the parameters that all trials have.
    """
    with without_optuna_notices(), warnings.catch_warnings():
        warnings.simplefilter("ignore", ExperimentalWarning)
        study = optuna.create_study(direction="maximize", sampler=SAMPLERS[sampler](seed=seed))
        for trial in trials:
            if (trial.state in marks.COUNTED or marks.is_attended(trial)) and _lies_in(trial, space):
                study.add_trial(_as_evidence(trial, space))
        study.enqueue_trial(dict(fixed))
        return study.ask(space).params


def _lies_in(trial: FrozenTrial, space: dict[str, BaseDistribution]) -> bool:
    return all(trial.distributions.get(name) == distribution for name, distribution in space.items())


def _as_evidence(trial: FrozenTrial, space: dict[str, BaseDistribution]) -> FrozenTrial:
    # TPE ranks pruned trials by how far they came, and one without reports lowest: that is where divergence belongs.
    last = trial.last_step if trial.state == TrialState.PRUNED and marks.DIVERGED not in trial.user_attrs else None
    return optuna.create_trial(
        state=trial.state,
        value=trial.value,
        params={name: trial.params[name] for name in space},
        distributions=space,
        intermediate_values={} if last is None else {last: trial.intermediate_values[last]},
    )
