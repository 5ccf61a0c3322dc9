"""Optuna's samplers and pruners by name, and sampling the parameters of a new trial."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.exceptions import ExperimentalWarning
from optuna.pruners import BasePruner, HyperbandPruner, MedianPruner, NopPruner
from optuna.samplers import BaseSampler, GPSampler, RandomSampler, TPESampler
from optuna.trial import FrozenTrial, TrialState

from sb3_ext.tuning.study import trial_attrs
from sb3_ext.tuning.study.definition import quiet_optuna

SAMPLERS: dict[str, Callable[..., BaseSampler]] = {"tpe": TPESampler, "gp": GPSampler, "random": RandomSampler}
# Each takes the steps between evaluations, the steps of one run, and the steps of a whole trial.
PRUNERS: dict[str, Callable[[int, int, int], BasePruner]] = {
    "median": lambda _, run, __: MedianPruner(n_warmup_steps=run // 3, n_min_trials=3),
    "hyperband": lambda interval, _, trial: HyperbandPruner(min(interval or trial, trial), trial),
    "none": lambda *_: NopPruner(),
}


class ParamSampler:
    """Samples from an in-memory copy of the study, so that the real one gets all of a trial in one write."""

    def __init__(self, sampler: str, space: dict[str, BaseDistribution]) -> None:
        self._sampler, self._space = sampler, space
        self._copy = _new_study()
        self._copied: set[int] = set()

    def sample(self, seed: int, trials: list[FrozenTrial], fixed: Mapping[str, Any]) -> dict[str, Any]:
        with quiet_optuna(), warnings.catch_warnings():
            warnings.simplefilter("ignore", ExperimentalWarning)
            for trial in trials:
                if trial.state in trial_attrs.COUNTED and trial.number not in self._copied:
                    self._copied.add(trial.number)
                    self._add(trial)
            for trial in filter(trial_attrs.has_worker, trials):  # Samplers avoid parameters that are running.
                self._add(trial)
            params = self._ask(self._copy, SAMPLERS[self._sampler](seed=seed), fixed)
            # Optuna cannot remove a trial, but its samplers ignore a failed one.
            for trial in self._copy.get_trials(deepcopy=False, states=[TrialState.RUNNING]):
                self._copy.tell(trial.number, state=TrialState.FAIL)
        return params

    def _ask(self, study: optuna.Study, sampler: BaseSampler, fixed: Mapping[str, Any]) -> dict[str, Any]:
        study.sampler = sampler
        study.enqueue_trial(dict(fixed))
        return study.ask(self._space).params

    def _add(self, trial: FrozenTrial) -> None:
        shared = (name for name, each in self._space.items() if trial.distributions.get(name) == each)
        params = {name: trial.params[name] for name in shared}
        if len(params) <= len(self._space) / 2:
            return
        if len(params) < len(self._space):
            # Optuna models only the parameters that all trials have, and the baseline, often the best, lacks a few.
            params = self._ask(_new_study(), RandomSampler(trial.number), params)
        # TPE ranks pruned trials by their last step, so a diverged trial gets no reports and ranks lowest.
        last = trial.last_step if trial_attrs.status_of(trial) == "pruned" else None
        reports = {} if last is None else {last: trial.intermediate_values[last]}
        self._copy.add_trial(
            optuna.create_trial(
                state=trial.state,
                value=trial.value,
                params=params,
                distributions=self._space,
                intermediate_values=reports,
            )
        )


def _new_study() -> optuna.Study:
    with quiet_optuna():
        return optuna.create_study(direction="maximize")
