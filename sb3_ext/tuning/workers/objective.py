"""The objective of a trial: training its runs, from their checkpoints if they have any, and scoring them."""

import itertools
import logging
import shutil
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import fmean

import torch
from optuna import TrialPruned
from optuna.trial import FrozenTrial, TrialState

from sb3_ext._errors import NonFiniteError, UsageError, reporting_nan_outputs
from sb3_ext._files import lock_folder
from sb3_ext.config.config import Config
from sb3_ext.runs import training
from sb3_ext.runs.agent import Agent
from sb3_ext.runs.folder import RunFolder
from sb3_ext.runs.preparation import prepared
from sb3_ext.runs.score import Score
from sb3_ext.tuning.errors import SupersededError
from sb3_ext.tuning.study import trial_attrs
from sb3_ext.tuning.study.trial_queue import Outcome, TrialQueue
from sb3_ext.tuning.workers.plan import Job, Plan

logger = logging.getLogger("sb3_ext")


def dry_run(config: Config, *, is_new: bool = True) -> Config:
    """Build the env and the model once, to find mistakes early. Return the config with its defaults filled in."""
    with _without_training_hints(), prepared(config, is_new=is_new) as (filled_in, _):
        return filled_in


@contextmanager
def each_notice_once() -> Iterator[None]:
    """Dry runs of many similar configs would all give the same notices."""
    seen = Counter[str]()

    def is_first(record: logging.LogRecord) -> bool:
        seen[record.getMessage()] += 1
        return seen[record.getMessage()] == 1

    with _filtering(is_first):
        yield


def run_objective(plan: Plan, trial: FrozenTrial, queue: TrialQueue) -> Outcome:
    try:
        return _Objective(plan.job(trial), trial, queue).outcome()
    except SupersededError:
        raise
    except Exception as error:
        attrs = (outcome := failed_outcome(error, queue)).attributes
        reason = attrs[trial_attrs.ERROR] if isinstance(error, UsageError) else f"\n{attrs[trial_attrs.TRACEBACK]}"
        logger.warning("%s failed: %s", plan.title(trial), reason)
        return outcome


def failed_outcome(error: Exception, queue: TrialQueue) -> Outcome:
    summary = str(error) if isinstance(error, UsageError) else f"{type(error).__name__}: {error}"
    texts = {trial_attrs.ERROR: summary, trial_attrs.TRACEBACK: "".join(traceback.format_exception(error))}
    return Outcome(TrialState.FAIL, attributes={key: queue.database.redacted(text) for key, text in texts.items()})


class _Objective:
    def __init__(self, job: Job, trial: FrozenTrial, queue: TrialQueue) -> None:
        self._job, self._trial, self._queue = job, trial, queue
        self._scores: list[Score] = []
        self._first = next(iter(job.runs.values()))
        self._latest: float | None = None

    def outcome(self) -> Outcome:
        job, config = self._job, self._first.to_yaml()
        attributes: dict[str, object] = {"seeds": [each.settings.seed for each in job.runs.values()]}
        try:
            with _without_training_hints(), reporting_nan_outputs():
                for folder in job.runs:
                    self._scores.append(self._score(folder))
            means = [job.metric.mean(score) for score in self._scores]
        except TrialPruned:
            for folder in job.runs:  # The study keeps the curve, and the model is of no use.
                shutil.rmtree(folder, ignore_errors=True)
            with suppress(OSError):
                folder.parent.rmdir()
            return Outcome(TrialState.PRUNED, self._latest, attributes, config)
        except NonFiniteError as error:
            shutil.rmtree(RunFolder(folder).checkpoints, ignore_errors=True)
            # Samplers ignore a FAIL, and would propose such parameters again.
            return Outcome(TrialState.PRUNED, None, attributes | {trial_attrs.DIVERGED: str(error)}, config)
        attributes |= {"scores": means, "spreads": [job.metric.std(score) for score in self._scores]}
        attributes["threads"] = torch.get_num_threads()  # The number of threads affects how sums are rounded.
        with suppress(SupersededError):  # The result can still be recorded on the trial's retry.
            last_step = len(means) * self._first.settings.n_timesteps
            self._queue.report(self._trial, last_step, fmean(means), may_prune=False)
        return Outcome(TrialState.COMPLETE, fmean(means), attributes, config)

    def _score(self, folder: Path) -> Score:
        config = self._job.runs[folder]
        try:
            if RunFolder.is_at(folder):
                _wait_until_free(folder)
                training.continue_run(folder, listener=self._report, env=config.env_id, algo=config.algorithm.name)
            else:
                training.start_run(config, folder, listener=self._report)
        except Exception:
            self._redact(RunFolder(folder))
            raise
        device, classes = config.options.get("device", "auto"), [config.algorithm.load_class()]
        agent = Agent.load(folder, device=device, env=config.env_id, classes=classes)
        return agent.evaluate(self._job.episodes, seed=self._job.evaluation_seed)

    def _redact(self, run: RunFolder) -> None:
        """Remove passwords from the run's recorded error, since the user's code may have put the storage URL in it."""
        with suppress(OSError):
            if (error := run.record().get("error")) and (clean := self._queue.database.redacted(error)) != error:
                run.update(error=clean)

    def _report(self, steps: int, score: Score) -> None:
        settings = self._first.settings
        # Rollouts differ in length from trial to trial, and pruners compare only reports of the very same step.
        step = len(self._scores) * settings.n_timesteps + steps - steps % (settings.eval_freq or 1)
        self._latest = fmean(map(self._job.metric.mean, (*self._scores, score)))
        has_learned = steps > self._first.options.get("learning_starts", 0)  # Before that, a score is only luck.
        if self._queue.report(self._trial, step, self._latest, may_prune=self._job.may_prune and has_learned):
            raise TrialPruned


def _wait_until_free(folder: Path) -> None:
    """A worker that seemed dead may still be training in this folder. It stops at its next evaluation."""
    for attempt in itertools.count():
        with suppress(UsageError), lock_folder(folder):
            return
        if attempt == 0:
            logger.warning("Waiting for another process to let go of %s.", folder)
        time.sleep(0.2)


@contextmanager
def _without_training_hints() -> Iterator[None]:
    """Hide the hints for manual training: in a study, nobody chose the batch size or should resume the run."""
    with _filtering(lambda record: record.pathname != training.__file__), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "You have specified a mini-batch size")
        yield


@contextmanager
def _filtering(is_wanted: Callable[[logging.LogRecord], bool]) -> Iterator[None]:
    logger.addFilter(is_wanted)
    try:
        yield
    finally:
        logger.removeFilter(is_wanted)
