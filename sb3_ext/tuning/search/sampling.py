"""Parameters for new trials, from a copy of the study in memory, so that the real one gets them in one write."""

import warnings
from collections.abc import Mapping
from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.exceptions import ExperimentalWarning
from optuna.samplers import BaseSampler, RandomSampler
from optuna.trial import FrozenTrial, TrialState

from sb3_ext.tuning.search.strategies import SAMPLERS
from sb3_ext.tuning.study import trial_attrs
from sb3_ext.tuning.study.definition import without_optuna_notices


class Proposer:
    def __init__(self, sampler: str, space: dict[str, BaseDistribution]) -> None:
        self._sampler, self._space = sampler, space
        self._copy = _new_study()
        self._copied: set[int] = set()

    def propose(self, seed: int, trials: list[FrozenTrial], fixed: Mapping[str, Any]) -> dict[str, Any]:
        with without_optuna_notices(), warnings.catch_warnings():
            warnings.simplefilter("ignore", ExperimentalWarning)
            for trial in trials:
                if trial.state in trial_attrs.COUNTED and trial.number not in self._copied:
                    self._copied.add(trial.number)
                    self._add(trial)
            for trial in filter(trial_attrs.is_attended, trials):  # Samplers keep away from what is being tried.
                self._add(trial)
            params = self._ask(self._copy, SAMPLERS[self._sampler](seed=seed), fixed)
            for trial in self._copy.get_trials(deepcopy=False, states=[TrialState.RUNNING]):
                self._copy.tell(trial.number, state=TrialState.FAIL)  # No trial can be removed, but these are ignored.
        return params

    def _ask(self, study: optuna.Study, sampler: BaseSampler, fixed: Mapping[str, Any]) -> dict[str, Any]:
        study.sampler = sampler
        study.enqueue_trial(dict(fixed))
        return study.ask(self._space).params

    def _add(self, trial: FrozenTrial) -> None:
        params = {
            name: trial.params[name] for name, each in self._space.items() if trial.distributions.get(name) == each
        }
        if len(params) <= len(self._space) / 2:
            return
        if len(params) < len(self._space):
            # Optuna models only the parameters that all trials have, and the baseline, often the best, lacks a few.
            params = self._ask(_new_study(), RandomSampler(trial.number), params)
        # TPE ranks pruned trials by how far they came, and one without reports lowest, where divergence belongs.
        last = (
            trial.last_step
            if trial.state == TrialState.PRUNED and trial_attrs.DIVERGED not in trial.user_attrs
            else None
        )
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
    with without_optuna_notices():
        return optuna.create_study(direction="maximize")
