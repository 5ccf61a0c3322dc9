"""A run's periodic evaluations, and its best model."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from statistics import fmean
from typing import Any, TypeAlias

from sb3_ext._errors import UsageError
from sb3_ext.config.config import Config
from sb3_ext.runs.env_processes import EnvProcess
from sb3_ext.runs.evaluation import evaluate_model
from sb3_ext.runs.folder import RunFolder
from sb3_ext.runs.logs import log_row
from sb3_ext.runs.model_files import read_metadata, save_model
from sb3_ext.runs.normalization import statistics_of
from sb3_ext.runs.score import Score
from sb3_ext.runs.tables import Table

Listener: TypeAlias = Callable[[int, Score], None]
"""It is called with the steps and the score of each evaluation but the last. An exception from it ends the run."""

_SEED = 2_000_000  # `evaluate` uses another seed, so that the best model is not scored on the episodes that chose it.


class Evaluator:
    """Evaluates a model every ``eval_freq`` steps after ``start``, logs the scores, and saves the best model."""

    def __init__(
        self,
        config: Config,
        model: Any,
        folder: RunFolder,
        start: int,
        listener: Listener | None,
        processes: Sequence[EnvProcess],
    ) -> None:
        self._processes = processes
        self._config, self._model, self._folder, self._listener = config, model, folder, listener
        self._table = Table(folder.evaluations, start)
        self._interval, self._last_steps, self._best_reward = config.settings.eval_freq, start, -math.inf
        if not start:  # The run starts again, perhaps with another config.
            folder.model(best=True).unlink(missing_ok=True)
        # The saved model may be newer than the checkpoint, but it is still the best so far.
        with suppress(FileNotFoundError, UsageError):
            self._best_reward = read_metadata(folder.model(best=True))["mean_reward"] or 0.0

    def evaluate_if_due(self) -> None:
        steps = self._model.num_timesteps
        if self._interval and steps // self._interval > self._last_steps // self._interval:
            score = self.evaluate()
            if self._listener is not None:
                self._listener(steps, score)

    def evaluate(self) -> Score:
        config, model, steps = self._config, self._model, self._model.num_timesteps
        statistics, episodes = statistics_of(model.env), config.settings.eval_episodes
        score = evaluate_model(config, model, statistics, episodes, _SEED, processes=self._processes)
        values = {
            "eval/mean_reward": score.mean_reward,
            "eval/std_reward": score.std_reward,
            "eval/mean_ep_length": fmean(score.lengths),
        }
        if score.success_rate is not None:
            values["eval/success_rate"] = score.success_rate
        self._table.add(steps, values)
        log_row(model.logger, steps, values)
        if score.mean_reward >= self._best_reward:  # A tie goes to the later model, which has trained for longer.
            save_model(model, self._folder.model(best=True), config, statistics, score.mean_reward)
            self._best_reward = score.mean_reward
        self._last_steps = steps
        return score

    def close(self) -> None:
        self._table.close()
