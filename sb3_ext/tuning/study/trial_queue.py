"""Claiming, reporting and finishing trials. The writes are ordered so that a kill between any two loses nothing."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import optuna
from optuna.exceptions import UpdateFinishedTrialError
from optuna.trial import FrozenTrial, TrialState

from sb3_ext._errors import UsageError
from sb3_ext.tuning.errors import SupersededError
from sb3_ext.tuning.study.database import Database
from sb3_ext.tuning.study.heartbeat import is_known_dead, new_worker_id
from sb3_ext.tuning.study.trial_attrs import CONFIG, EARLIER_ATTEMPTS, ERROR, FIRST_ATTEMPT, WORKER, has_worker

MAX_RETRIES = 3  # The trial itself may be what kills its workers, for example by running out of memory.
_REQUEUE_SECONDS = 10
_Result = TypeVar("_Result")

logger = logging.getLogger("sb3_ext")


@dataclass
class Outcome:
    state: TrialState
    value: float | None = None
    attributes: dict[str, Any] = field(default_factory=dict)
    config: str | None = None


class TrialQueue:
    """One worker's access to the trials of a shared study."""

    def __init__(self, database: Database, study: optuna.Study) -> None:
        self.database, self.study = database, study
        self._storage, self._worker_id = study._storage, new_worker_id()
        self._unsent: dict[int, float] = {}

    def trials(self) -> list[FrozenTrial]:
        return self.study.get_trials(deepcopy=False)

    def trials_with_retries(self) -> list[FrozenTrial]:
        return self.database.with_retries(self.trials)

    def _under_lock(self, action: Callable[[], _Result], seconds: float | None = None) -> _Result:
        def locked() -> _Result:
            with self.database.locked():
                return action()

        return self.database.with_retries(locked, seconds)

    def _is_mine(self, trial: FrozenTrial) -> bool:
        return has_worker(trial) and trial.system_attrs[WORKER] == self._worker_id

    def claim(self, choose: Callable[[list[FrozenTrial]], FrozenTrial | None]) -> FrozenTrial | None:
        """Start the waiting or new trial that ``choose`` returns. No other worker can add a trial meanwhile."""

        def attempt() -> FrozenTrial | None:
            trials = self._retry_abandoned()
            # The trial is already this worker's if an earlier attempt started it and an outage lost the reply.
            while not (mine := next(filter(self._is_mine, trials), None)) and (chosen := choose(trials)):
                self._start(chosen)
                trials = self.trials()
            return mine

        return self._under_lock(attempt)

    def _start(self, trial: FrozenTrial) -> None:
        is_new = trial.number < 0
        trial_id = self._storage.create_new_trial(self.study._study_id, trial) if is_new else trial._trial_id
        for name in () if is_new else trial.params.keys() - self._storage.get_trial_params(trial_id).keys():
            distribution = trial.distributions[name]
            self._storage.set_trial_param(
                trial_id, name, distribution.to_internal_repr(trial.params[name]), distribution
            )
        self._take_ownership(trial_id)
        if not self._storage.set_trial_state_values(trial_id, TrialState.RUNNING):  # `optuna ask` took it.
            self._storage.set_trial_system_attr(trial_id, WORKER, None)

    def _take_ownership(self, trial_id: int) -> None:
        self._unsent = {}
        self.database.storage.record_heartbeat(trial_id)
        self._storage.set_trial_system_attr(trial_id, WORKER, self._worker_id)

    def attach(self, number: int) -> None:
        """Become the worker of a trial that ``optuna ask`` has started."""

        def attempt() -> None:
            if (trial := self._retry_abandoned()[number]).state != TrialState.RUNNING:
                raise UsageError(f"Trial {number} is {trial.state.name}, not RUNNING. Ask for a new one.")
            if has_worker(trial) and not self._is_mine(trial):
                raise UsageError(f"Another process is already running trial {number}.")
            self._take_ownership(trial._trial_id)

        self._under_lock(attempt)

    def set_attr(self, trial: FrozenTrial, key: str, value: Any) -> None:
        self.database.with_retries(lambda: self._storage.set_trial_user_attr(trial._trial_id, key, value))
        trial.user_attrs[key] = value

    def _retry_abandoned(self) -> list[FrozenTrial]:
        trials = self.trials()
        if not (others := [each for each in trials if has_worker(each) and not self._is_mine(each)]):
            return trials
        database = self.database
        stale = [] if database.had_recent_outage else database.storage._get_stale_trial_ids(self.study._study_id)
        dead = [each for each in others if each._trial_id in stale or is_known_dead(each.system_attrs[WORKER])]
        for trial in dead:
            attempts = [*trial.system_attrs.get(EARLIER_ATTEMPTS, ()), trial.number]
            if (is_retried := len(attempts) <= MAX_RETRIES) and _retry_of(trial, trials) is None:
                self._storage.create_new_trial(self.study._study_id, _as_retry(trial, attempts))
            given_up = f"That has happened {len(attempts)} times, so it is given up."
            note = "It is tried again." if is_retried else given_up
            self._write(trial, Outcome(TrialState.FAIL, attributes={ERROR: f"Its worker died. {note}"}))
            logger.warning("The worker of trial %d died. %s", trial.number, note)
        return self.trials() if dead else trials

    def report(self, trial: FrozenTrial, step: int, value: float, *, may_prune: bool) -> bool:
        """Report a value, and return whether to prune. During an outage, it is sent with the next report."""
        self._unsent[step] = value
        try:
            with self.database.ignoring_outage():
                self._send_reports(trial)
                return may_prune and self.study.pruner.prune(self.study, self._storage.get_trial(trial._trial_id))
        except UpdateFinishedTrialError:
            raise SupersededError from None
        return False

    def _send_reports(self, trial: FrozenTrial) -> None:
        for step, value in list(self._unsent.items()):
            self._storage.set_trial_intermediate_value(trial._trial_id, step, value)
            del self._unsent[step]

    def finish(self, trial: FrozenTrial, outcome: Outcome) -> FrozenTrial:
        """Record the outcome, and return the trial that holds it, which may be a retry of this one."""

        def attempt() -> FrozenTrial:
            holder = self._storage.get_trial(trial._trial_id)
            if holder.state == TrialState.FAIL and (retry := _retry_of(holder, self.trials())):
                # This worker seemed dead. Its result serves for the retry, unless another worker has begun that.
                if retry.state == TrialState.WAITING:
                    self._start(retry)
                holder = self._storage.get_trial(retry._trial_id)
            if self._is_mine(holder):
                self._send_reports(holder)
                self._write(holder, outcome)
            return self._storage.get_trial(holder._trial_id)

        return self._under_lock(attempt)

    def _write(self, trial: FrozenTrial, outcome: Outcome) -> None:
        try:
            for key, value in outcome.attributes.items():
                self._storage.set_trial_user_attr(trial._trial_id, key, value)
            if outcome.config is not None:
                self._storage.set_trial_system_attr(trial._trial_id, CONFIG, outcome.config)
            values = None if outcome.value is None else [outcome.value]
            self._storage.set_trial_state_values(trial._trial_id, outcome.state, values)
        except UpdateFinishedTrialError:  # `optuna tell` does not take the lock.
            logger.warning("Trial %d was ended by another process.", trial.number)

    def requeue(self) -> None:
        """Put this worker's running trials back in the queue, and queue retries for those of dead workers."""

        def attempt() -> None:
            for trial in filter(self._is_mine, self._retry_abandoned()):
                self._storage.set_trial_state_values(trial._trial_id, TrialState.WAITING)
                self._storage.set_trial_system_attr(trial._trial_id, WORKER, None)
                logger.warning("Trial %d is back in the queue. Run the command again to go on with it.", trial.number)

        try:
            self._under_lock(attempt, _REQUEUE_SECONDS)
        except ConnectionError:
            logger.warning("A trial that this worker had is tried again once its heartbeat has lapsed.")


def _retry_of(trial: FrozenTrial, trials: list[FrozenTrial]) -> FrozenTrial | None:
    retries = [each for each in trials if trial.number in each.system_attrs.get(EARLIER_ATTEMPTS, ())]
    return retries[-1] if retries else None


def _as_retry(trial: FrozenTrial, attempts: list[int]) -> FrozenTrial:
    kept = {key: value for key, value in trial.system_attrs.items() if key == CONFIG}
    return optuna.create_trial(
        state=TrialState.WAITING,
        params=trial.params,
        distributions=trial.distributions,
        intermediate_values=trial.intermediate_values,
        user_attrs={key: value for key, value in trial.user_attrs.items() if key != ERROR},
        system_attrs={**kept, FIRST_ATTEMPT: attempts[0], EARLIER_ATTEMPTS: attempts},
    )
