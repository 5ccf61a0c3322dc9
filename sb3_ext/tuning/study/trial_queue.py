"""One worker's dealings with a study. Each step is ordered so that a kill in the middle of it loses nothing."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import optuna
from optuna.exceptions import UpdateFinishedTrialError
from optuna.trial import FrozenTrial, TrialState

from sb3_ext._errors import UsageError
from sb3_ext.tuning.errors import SupersededError
from sb3_ext.tuning.study import trial_attrs
from sb3_ext.tuning.study.database import Database
from sb3_ext.tuning.study.heartbeat import is_known_dead, new_identity

MOST_RETRIES = 3  # A trial may be what kills its workers, by running out of memory.
_PARTING_SECONDS = 10
_Result = TypeVar("_Result")

logger = logging.getLogger("sb3_ext")


@dataclass
class Outcome:
    state: TrialState
    value: float | None = None
    attributes: dict[str, Any] = field(default_factory=dict)
    config: str | None = None


class Ledger:
    def __init__(self, database: Database, study: optuna.Study) -> None:
        self.database, self.study = database, study
        self._storage, self._me = study._storage, new_identity()
        self._unsent: dict[int, float] = {}

    def trials(self) -> list[FrozenTrial]:
        return self.study.get_trials(deepcopy=False)

    def _in_turn(self, action: Callable[[], _Result], seconds: float | None = None) -> _Result:
        def locked() -> _Result:
            with self.database.locked():
                return action()

        return self.database.patiently(locked, seconds)

    def _is_mine(self, trial: FrozenTrial) -> bool:
        return trial_attrs.is_attended(trial) and trial.system_attrs[trial_attrs.WORKER] == self._me

    def claim(self, choose: Callable[[list[FrozenTrial]], FrozenTrial | None]) -> FrozenTrial | None:
        """Start the waiting or new trial that is chosen. No other worker adds one between the count and the start."""

        def attempt() -> FrozenTrial | None:
            trials = self._retry_abandoned()
            # The trial is already this worker's if an outage swallowed the answer.
            while not (mine := next(filter(self._is_mine, trials), None)) and (chosen := choose(trials)):
                self._start(chosen)
                trials = self.trials()
            return mine

        return self._in_turn(attempt)

    def _start(self, trial: FrozenTrial) -> None:
        is_new = trial.number < 0
        trial_id = self._storage.create_new_trial(self.study._study_id, trial) if is_new else trial._trial_id
        for name in () if is_new else trial.params.keys() - self._storage.get_trial_params(trial_id).keys():
            distribution = trial.distributions[name]
            self._storage.set_trial_param(
                trial_id, name, distribution.to_internal_repr(trial.params[name]), distribution
            )
        self._sign(trial_id)
        if not self._storage.set_trial_state_values(trial_id, TrialState.RUNNING):  # `optuna ask` came first.
            self._storage.set_trial_system_attr(trial_id, trial_attrs.WORKER, None)

    def _sign(self, trial_id: int) -> None:
        self._unsent = {}
        self.database.storage.record_heartbeat(trial_id)
        self._storage.set_trial_system_attr(trial_id, trial_attrs.WORKER, self._me)

    def attach(self, number: int) -> None:
        """Take on a trial that ``optuna ask`` has started."""

        def attempt() -> None:
            if (trial := self._retry_abandoned()[number]).state != TrialState.RUNNING:
                raise UsageError(f"Trial {number} is {trial.state.name}, not RUNNING. Ask for a new one.")
            if trial_attrs.is_attended(trial) and not self._is_mine(trial):
                raise UsageError(f"Another process is already running trial {number}.")
            self._sign(trial._trial_id)

        self._in_turn(attempt)

    def mark(self, trial: FrozenTrial, key: str, value: Any) -> None:
        self.database.patiently(lambda: self._storage.set_trial_user_attr(trial._trial_id, key, value))
        trial.user_attrs[key] = value

    def _retry_abandoned(self) -> list[FrozenTrial]:
        trials = self.trials()
        if not (others := [each for each in trials if trial_attrs.is_attended(each) and not self._is_mine(each)]):
            return trials
        silent = (
            [] if self.database.was_lately_out else self.database.storage._get_stale_trial_ids(self.study._study_id)
        )
        dead = [
            each for each in others if each._trial_id in silent or is_known_dead(each.system_attrs[trial_attrs.WORKER])
        ]
        for trial in dead:
            attempts = [*trial.system_attrs.get(trial_attrs.EARLIER_ATTEMPTS, ()), trial.number]
            if (is_retried := len(attempts) <= MOST_RETRIES) and _retry_of(trial, trials) is None:
                self._storage.create_new_trial(self.study._study_id, _as_retry(trial, attempts))
            fate = (
                "It is tried again." if is_retried else f"That has happened {len(attempts)} times, so it is given up."
            )
            self._write(trial, Outcome(TrialState.FAIL, attributes={trial_attrs.ERROR: f"Its worker died. {fate}"}))
            logger.warning("The worker of trial %d died. %s", trial.number, fate)
        return self.trials() if dead else trials

    def report(self, trial: FrozenTrial, step: int, value: float, *, may_prune: bool) -> bool:
        """Whether the trial should be pruned. Training does not wait for an outage: the value goes with the next."""
        self._unsent[step] = value
        try:
            with self.database.skipping_outage():
                self._send(trial)
                return may_prune and self.study.pruner.prune(self.study, self._storage.get_trial(trial._trial_id))
        except UpdateFinishedTrialError:
            raise SupersededError from None
        return False

    def _send(self, trial: FrozenTrial) -> None:
        for step, value in list(self._unsent.items()):
            self._storage.set_trial_intermediate_value(trial._trial_id, step, value)
            del self._unsent[step]

    def finish(self, trial: FrozenTrial, outcome: Outcome) -> FrozenTrial:
        """Record the outcome, and return the trial that holds it."""

        def attempt() -> FrozenTrial:
            holder = self._storage.get_trial(trial._trial_id)
            if holder.state == TrialState.FAIL and (retry := _retry_of(holder, self.trials())):
                # This worker was taken for dead. Unless another has begun the retry, that need not be run.
                if retry.state == TrialState.WAITING:
                    self._start(retry)
                holder = self._storage.get_trial(retry._trial_id)
            if self._is_mine(holder):
                self._send(holder)
                self._write(holder, outcome)
            return self._storage.get_trial(holder._trial_id)

        return self._in_turn(attempt)

    def _write(self, trial: FrozenTrial, outcome: Outcome) -> None:
        try:
            for key, value in outcome.attributes.items():
                self._storage.set_trial_user_attr(trial._trial_id, key, value)
            if outcome.config is not None:
                self._storage.set_trial_system_attr(trial._trial_id, trial_attrs.CONFIG, outcome.config)
            values = None if outcome.value is None else [outcome.value]
            self._storage.set_trial_state_values(trial._trial_id, outcome.state, values)
        except UpdateFinishedTrialError:  # `optuna tell` does not wait for its turn.
            logger.warning("Trial %d was ended by another process.", trial.number)

    def hand_back(self) -> None:
        """Leave nothing RUNNING that is this worker's, or a dead one's. Whoever comes next goes on with it."""

        def attempt() -> None:
            for trial in filter(self._is_mine, self._retry_abandoned()):
                self._storage.set_trial_state_values(trial._trial_id, TrialState.WAITING)
                self._storage.set_trial_system_attr(trial._trial_id, trial_attrs.WORKER, None)
                logger.warning("Trial %d is back in the queue. Run the command again to go on with it.", trial.number)

        try:
            self._in_turn(attempt, _PARTING_SECONDS)
        except ConnectionError:
            logger.warning("A trial that this worker had is tried again once its heartbeat has lapsed.")


def _retry_of(trial: FrozenTrial, trials: list[FrozenTrial]) -> FrozenTrial | None:
    return next(
        (each for each in trials[::-1] if trial.number in each.system_attrs.get(trial_attrs.EARLIER_ATTEMPTS, ())), None
    )


def _as_retry(trial: FrozenTrial, attempts: list[int]) -> FrozenTrial:
    kept = {key: value for key, value in trial.system_attrs.items() if key == trial_attrs.CONFIG}
    return optuna.create_trial(
        state=TrialState.WAITING,
        params=trial.params,
        distributions=trial.distributions,
        intermediate_values=trial.intermediate_values,
        user_attrs={key: value for key, value in trial.user_attrs.items() if key != trial_attrs.ERROR},
        system_attrs={**kept, trial_attrs.FIRST_ATTEMPT: attempts[0], trial_attrs.EARLIER_ATTEMPTS: attempts},
    )
