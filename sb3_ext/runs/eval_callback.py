"""A run's periodic evaluations, and its best model."""

import math
from collections.abc import Callable
from contextlib import suppress
from statistics import fmean
from typing import Any

from sb3_ext._errors import UsageError
from sb3_ext.config.config import Config
from sb3_ext.runs.evaluation import Score, play
from sb3_ext.runs.folder import RunFolder
from sb3_ext.runs.logs import show_in_tensorboard
from sb3_ext.runs.model_files import read_companion, save_model
from sb3_ext.runs.normalization import statistics_of
from sb3_ext.runs.tables import Table

_SEED = 2_000_000  # Not that of `evaluate`, whose score for the best model would otherwise be flattered.


class Judge:
    def __init__(
        self, config: Config, model: Any, folder: RunFolder, start: int, listener: Callable[[int, Score], None] | None
    ) -> None:
        self._config, self._model, self._folder, self._listener = config, model, folder, listener
        self._table = Table(folder.evaluations, start)
        self._interval = config.settings.eval_freq or 0
        self._plan_after(start)
        self._best = -math.inf
        if not start:  # The run starts again, perhaps with another config.
            folder.model(best=True).unlink(missing_ok=True)
        # It may be from after the checkpoint, and is the best so far all the same.
        with suppress(FileNotFoundError, UsageError):
            self._best = read_companion(folder.model(best=True))["mean_reward"] or 0.0

    def _plan_after(self, steps: int) -> None:
        self._next = (steps // self._interval + 1) * self._interval if self._interval else math.inf

    def between_rollouts(self) -> None:
        if self._model.num_timesteps >= self._next:
            score = self._evaluate()
            if self._listener is not None:
                self._listener(self._model.num_timesteps, score)

    def at_end(self) -> float | None:
        return self._evaluate().mean_reward if self._interval else None

    def _evaluate(self) -> Score:
        model, steps = self._model, self._model.num_timesteps
        score = play(self._config, model, statistics_of(model.env), self._config.settings.eval_episodes, _SEED)
        values = {
            "eval/mean_reward": score.mean_reward,
            "eval/std_reward": score.std_reward,
            "eval/mean_ep_length": fmean(score.lengths),
        }
        self._table.add(steps, values)
        show_in_tensorboard(model.logger, steps, values)
        if score.mean_reward >= self._best:  # Of equals, the later has trained longer.
            save_model(model, self._folder.model(best=True), score.mean_reward)
            self._best = score.mean_reward
        self._plan_after(steps)
        return score

    def close(self) -> None:
        self._table.close()
