"""A trained model together with the environment and the statistics that it needs."""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any
from weakref import WeakSet

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_ext._errors import UsageError, as_usage_error
from sb3_ext.config.config import Config
from sb3_ext.config.loading import stored_config
from sb3_ext.config.yaml_io import read_document
from sb3_ext.functional.observations import Observations
from sb3_ext.loops.rng import RngState
from sb3_ext.runs import environments
from sb3_ext.runs.bundles.loading import load_folder
from sb3_ext.runs.bundles.manifest import is_bundle
from sb3_ext.runs.bundles.trust import Trust
from sb3_ext.runs.evaluation import Score, evaluate_model
from sb3_ext.runs.folder import RunFolder
from sb3_ext.runs.model_files import load_model, read_metadata
from sb3_ext.runs.normalization import ObservationPipeline, Statistics, apply_statistics, is_per_frame, statistics_of
from sb3_ext.runs.video import writing_video

EVALUATION_SEED = 1_000_000


class Agent:
    """A trained model with its env's settings and statistics. Get one from ``Agent.load`` or ``sb3_ext.hub.pull``.

    :ivar model: the SB3 model, which takes observations as ``make_vec_env`` gives them
    :ivar commit: the hash of the commit that it was pulled from, or ``None``
    """

    def __init__(self, model: Any, config: Config, statistics: Statistics | None, commit: str | None = None) -> None:
        self.model, self._saved_statistics, self.commit = model, statistics, commit
        self._config = replace(config, normalizes_each_frame=is_per_frame(statistics, model.observation_space))
        self._last_env: environments.Env | None = None
        self._calls_without_state = 0
        self._own_envs: WeakSet[VecEnv] = WeakSet()

    @classmethod
    def load(
        cls,
        folder: str | Path,
        *,
        best: bool = False,
        device: str = "auto",
        classes: Iterable[Any] = (),
        trust_remote_code: bool = False,
    ) -> "Agent":
        """Open a run, or a pulled folder.

        As in ``sb3_ext.hub.pull``, opening a pulled folder runs none of its author's code. A run is unpickled, and what
        its config names is imported, so open only runs that you trust.

        :param best: take the run's model with the best periodic evaluation, and not the final one
        :param classes: for a pulled folder, your own copies of the classes that it needs from its author
        :param trust_remote_code: for a pulled folder, import what it names
        """
        trust = Trust(classes, trust_remote_code)
        if is_bundle(Path(folder)):
            if best:
                raise UsageError(f"{folder} is not a run: it has one model, and no best one to choose.")
            return cls(*load_folder(Path(folder), trust, device))
        run = RunFolder.open(folder)
        config, path = stored_config(read_document(run.config)), run.model(best=best)
        if not path.exists():
            raise UsageError(_why_no_model(run, best))
        statistics, rng_state = read_metadata(path)["statistics"], RngState.capture()
        # SB3's own classes reseed the process when they load.
        with as_usage_error(lambda _: f"Cannot open {path}", ValueError, ModuleNotFoundError):
            model = load_model(config.algorithm.load_class(), path, device)
        rng_state.restore()
        if config.options.get("backend") == "torch":  # The zip does not store the backend.
            model.backend = "torch"
        return cls(model, config, statistics)

    def make_env(self, render_mode: str | None = None) -> environments.Env:
        """Make a Gymnasium env with the arguments and wrappers of training, whose observations ``predict`` takes."""
        self._last_env = environments.make_env(self._config, render_mode)
        return self._last_env

    def make_vec_env(self, n_envs: int | None = None, *, training: bool = False) -> VecEnv:
        """Make envs as ``model`` takes them: normalised by the saved statistics, and with frames stacked.

        To train further: ``agent.model.set_env(agent.make_vec_env(training=True))``, then ``agent.model.learn``. The
        run's schedules have ended by then, so first assign a number to each option that had one.

        :param n_envs: by default one, or for training as many as the model had
        :param training: normalise rewards as in training, and go on updating the statistics
        """
        env = environments.make_vec_env(self._config, n_envs or (self.model.n_envs if training else 1), None)
        apply_statistics(env, self._statistics(), training=training)
        self._own_envs.add(env)
        self._last_env = getattr(env.unwrapped, "envs", [None])[0]
        return env

    def _statistics(self) -> Statistics | None:
        """Return the saved statistics, or those of the model's env once it has been given one to train further."""
        return self._saved_statistics if self.model.env is None else statistics_of(self.model.env)

    @cached_property
    def _pipeline(self) -> ObservationPipeline:
        if self._last_env is None:
            self.make_env().close()
        # Only its spaces are read. A new env is avoided, since some cannot be opened while the user's copy is open.
        assert self._last_env is not None
        env = environments.wrap_for_model(self._config, environments.vectorize(self._config, [self._last_env], None))
        apply_statistics(env, self._statistics(), training=False)
        return ObservationPipeline(env)

    def predict(
        self,
        observation: Observations,
        state: tuple[Any, ...] | None = None,
        episode_start: np.ndarray | bool | None = None,
        deterministic: bool = True,
        **kwargs: Any,
    ) -> tuple[np.ndarray, tuple[Any, ...] | None]:
        """Choose an action for one of ``make_env``'s observations, or for each of a batch.

        :param state: for an agent that stacks frames or is recurrent, what the last call returned; ``None`` at first
        :param episode_start: whether each observation is its episode's first
        :param kwargs: further arguments of the model's ``predict``, such as ``action_masks``
        :return: the action, and the state for the next call
        """
        frames, hidden = (None, None) if state is None else state
        starts = None if episode_start is None else np.atleast_1d(episode_start)
        processed, frames = self._pipeline.apply(observation, frames, starts, self.model.get_vec_normalize_env())
        action, hidden = self.model.predict(processed, hidden, starts, deterministic, **kwargs)
        action = action[()]  # Envs such as FrozenLake cannot take an array with no dimensions.
        if frames is None and hidden is None:
            return action, None
        self._calls_without_state = self._calls_without_state + 1 if state is None and starts is None else 0
        if self._calls_without_state == 2:
            warnings.warn("This agent has a memory. Pass back the state that predict() returns.", stacklevel=2)
        return action, (frames, hidden)

    def evaluate(self, episodes: int = 20, *, seed: int = EVALUATION_SEED, deterministic: bool = True) -> Score:
        """Play whole episodes, and score them by the env's own rewards, whatever wrappers do to those."""
        return evaluate_model(self._config, self.model, self._statistics(), episodes, seed, deterministic)

    def record_video(
        self, path: str | Path, episodes: int = 1, *, seed: int = EVALUATION_SEED, deterministic: bool = True
    ) -> Score:
        """Record the first episodes that ``evaluate`` plays, as ``.mp4`` or ``.gif``, and return their score."""
        with writing_video(Path(path)) as video:
            return evaluate_model(self._config, self.model, self._statistics(), episodes, seed, deterministic, video)


def _why_no_model(run: RunFolder, best: bool) -> str:
    if run.record()["status"] == "finished":
        reason = ", since it was trained with eval_freq: 0" if best else ""
        return f"{run.path} has no {run.model(best=best).name}{reason}."
    so_far = " For its best model so far, add --best." if run.model(best=True).exists() else ""
    return f"{run.path} is not finished. To resume: {run.resume_command()}.{so_far}"


def evaluate(
    run: str | Path,
    episodes: int = 20,
    *,
    best: bool = False,
    seed: int = EVALUATION_SEED,
    deterministic: bool = True,
    trust_remote_code: bool = False,
) -> Score:
    """Score the model of a run or a pulled folder. The arguments are ``Agent.load``'s and ``Agent.evaluate``'s."""
    agent = Agent.load(run, best=best, trust_remote_code=trust_remote_code)
    return agent.evaluate(episodes, seed=seed, deterministic=deterministic)


def record_video(
    run: str | Path,
    out: str | Path | None = None,
    episodes: int = 1,
    *,
    best: bool = False,
    seed: int = EVALUATION_SEED,
    deterministic: bool = True,
    trust_remote_code: bool = False,
) -> Path:
    """Record a video of a run's model, and return its path, which is ``out`` or else a file in the run's folder."""
    path = RunFolder(Path(run)).video(best=best) if out is None else Path(out)
    agent = Agent.load(run, best=best, trust_remote_code=trust_remote_code)
    agent.record_video(path, episodes, seed=seed, deterministic=deterministic)
    return path
