"""Training a trial's runs, from their checkpoints if they have any, and scoring their final policies."""

import logging
import shutil
import time
import traceback
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from statistics import fmean

import torch
from optuna import TrialPruned
from optuna.trial import FrozenTrial, TrialState

from sb3_ext._errors import NonFiniteError, UsageError, reporting_nan_outputs
from sb3_ext._files import exclusively
from sb3_ext.config.config import Config
from sb3_ext.runs import model_factory, training
from sb3_ext.runs.agent import Agent
from sb3_ext.runs.environments import make_vec_env
from sb3_ext.runs.evaluation import Score
from sb3_ext.runs.folder import RunFolder
from sb3_ext.runs.logs import check_logs
from sb3_ext.tuning.errors import SupersededError
from sb3_ext.tuning.study import trial_attrs
from sb3_ext.tuning.study.trial_queue import Ledger, Outcome
from sb3_ext.tuning.workers.plan import Job, Plan

logger = logging.getLogger("sb3_ext")


def rehearsed(config: Config) -> Config:
    """Build the env and the model once, to meet any mistake now. Returns the config with its defaults written out."""
    check_logs(config)
    model_factory.check_buildable(config)
    with _without_advice(), closing(make_vec_env(config, config.settings.n_envs, None)) as env:
        model_factory.make_model(config := model_factory.completed(config, env), env)
    return config


def outcome_of(plan: Plan, trial: FrozenTrial, ledger: Ledger) -> Outcome:
    try:
        return _Attempt(plan.job(trial), trial, ledger).outcome()
    except SupersededError:
        raise
    except Exception as error:
        told = (outcome := failure(error, ledger)).attributes
        reason = told[trial_attrs.ERROR] if isinstance(error, UsageError) else f"\n{told[trial_attrs.TRACEBACK]}"
        logger.warning("%s failed: %s", plan.title(trial), reason)
        return outcome


def failure(error: Exception, ledger: Ledger) -> Outcome:
    summary = str(error) if isinstance(error, UsageError) else f"{type(error).__name__}: {error}"
    texts = {trial_attrs.ERROR: summary, trial_attrs.TRACEBACK: "".join(traceback.format_exception(error))}
    return Outcome(TrialState.FAIL, attributes={key: ledger.database.redacted(text) for key, text in texts.items()})


class _Attempt:
    def __init__(self, job: Job, trial: FrozenTrial, ledger: Ledger) -> None:
        self._job, self._trial, self._ledger = job, trial, ledger
        self._scores: list[Score] = []
        self._first = next(iter(job.runs.values()))
        self._latest: float | None = None

    def outcome(self) -> Outcome:
        job, config = self._job, self._first.to_yaml()
        attributes: dict[str, object] = {"seeds": [each.settings.seed for each in job.runs.values()]}
        try:
            with _without_advice(), reporting_nan_outputs():
                for folder in job.runs:
                    self._scores.append(self._score(folder))
        except TrialPruned:
            for folder in job.runs:  # The study has the curve, and nobody wants the model.
                shutil.rmtree(folder, ignore_errors=True)
            with suppress(OSError):
                folder.parent.rmdir()
            return Outcome(TrialState.PRUNED, self._latest, attributes, config)
        except NonFiniteError as error:
            shutil.rmtree(RunFolder(folder).checkpoints, ignore_errors=True)
            # Samplers ignore a FAIL, and would propose such parameters again.
            return Outcome(TrialState.PRUNED, None, attributes | {trial_attrs.DIVERGED: str(error)}, config)
        means = [score.mean_reward for score in self._scores]
        attributes |= {"scores": means, "spreads": [score.std_reward for score in self._scores]}
        attributes["threads"] = torch.get_num_threads()  # Sums are rounded differently on each number of them.
        with suppress(SupersededError):  # The result may still serve the retry.
            self._ledger.report(
                self._trial, len(means) * self._first.settings.n_timesteps, fmean(means), may_prune=False
            )
        return Outcome(TrialState.COMPLETE, fmean(means), attributes, config)

    def _score(self, folder: Path) -> Score:
        config = self._job.runs[folder]
        try:
            if RunFolder.is_at(folder):
                _wait_until_free(folder)
                training.continue_run(folder, listener=self._hear)
            else:
                training.start_run(config, folder, listener=self._hear)
        except Exception:
            self._redact(RunFolder(folder))
            raise
        agent = Agent.load(folder, device=config.options.get("device", "auto"))
        return agent.evaluate(self._job.episodes, seed=self._job.evaluation_seed)

    def _redact(self, run: RunFolder) -> None:
        """A run records its error, and one from the user's code may repeat the storage's URL."""
        with suppress(OSError):
            if (error := run.record().get("error")) and (clean := self._ledger.database.redacted(error)) != error:
                run.update(error=clean)

    def _hear(self, steps: int, score: Score) -> None:
        settings = self._first.settings
        # Rollouts differ in length from trial to trial, and pruners compare only reports of the very same step.
        step = len(self._scores) * settings.n_timesteps + steps - steps % (settings.eval_freq or 1)
        self._latest = fmean(each.mean_reward for each in (*self._scores, score))
        has_learned = steps > self._first.options.get("learning_starts", 0)  # Until then, a score is luck alone.
        if self._ledger.report(self._trial, step, self._latest, may_prune=self._job.may_prune and has_learned):
            raise TrialPruned


def _wait_until_free(folder: Path) -> None:
    """A worker that was taken for dead may still be training here. It lets go at its next evaluation."""
    has_waited = False
    while True:
        with suppress(UsageError), exclusively(folder):
            return
        if not has_waited:
            logger.warning("Waiting for another process to let go of %s.", folder)
        has_waited = True
        time.sleep(0.2)


@contextmanager
def _without_advice() -> Iterator[None]:
    """What helps someone who trains by hand is wrong here: nobody chose the batch size, or should resume the run."""

    def is_wanted(record: logging.LogRecord) -> bool:
        return record.pathname != training.__file__

    logger.addFilter(is_wanted)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "You have specified a mini-batch size")
            yield
    finally:
        logger.removeFilter(is_wanted)
