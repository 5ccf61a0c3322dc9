"""A trained model together with the environment and the statistics that it needs."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias
from weakref import WeakSet

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_ext._errors import UsageError
from sb3_ext.config.config import Config
from sb3_ext.config.overrides import Overrides, keyword_overrides
from sb3_ext.functional.observations import Observations
from sb3_ext.runs import baselines, environments
from sb3_ext.runs.baselines import Baseline
from sb3_ext.runs.bundles.trust import Trust
from sb3_ext.runs.env_overrides import with_env_overrides
from sb3_ext.runs.env_spaces import StubEnv, inferred_env_space
from sb3_ext.runs.evaluation import EVALUATION_SEED, evaluate_model
from sb3_ext.runs.live.configs import env_config
from sb3_ext.runs.live.envs import LiveEnv
from sb3_ext.runs.matching import space_difference
from sb3_ext.runs.missing_statistics import normalized_models
from sb3_ext.runs.normalization import ObservationPipeline, Statistics, apply_statistics, is_per_frame, statistics_of
from sb3_ext.runs.opening import open_agent
from sb3_ext.runs.saving import save_as_run
from sb3_ext.runs.score import Score
from sb3_ext.runs.video import writing_video


class Agent:
    """A trained model with its env's settings and statistics.

    Get one from ``Agent.load``, from ``sb3_ext.hub.pull``, or as ``Agent(model)`` for a model that a script trained.
    Its env and wrappers are then read back from the objects. ``config``, ``statistics`` and ``commit`` are for the
    first two.

    :param env: in place of the model's own: a ``VecEnv``, or an id, a class, a factory or an env for what is inside it
    :param env_kwargs: the arguments of the env, in place of those that would be read back
    :ivar model: the SB3 model, which takes observations as ``make_vec_env`` gives them
    :ivar commit: the hash of the commit that it was pulled from, or ``None``
    """

    def __init__(
        self,
        model: Any,
        config: Config | None = None,
        statistics: Statistics | None = None,
        commit: str | None = None,
        *,
        env: LiveEnv | None = None,
        env_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(model, BaseAlgorithm) or not isinstance(config, Config | None):
            raise UsageError("Write Agent(model) or Agent(model, env=MyEnv). To open a file, use Agent.load(path).")
        self._own_envs: WeakSet[VecEnv] = WeakSet()
        if config is None:
            config, described = env_config(model, env, env_kwargs), env if isinstance(env, VecEnv) else model.get_env()
            statistics = None if described is None else statistics_of(described)
            self._own_envs.update(filter(None, [model.get_env()]))
        if statistics is not None and statistics["observations"]:
            normalized_models.add(model)
        self.model: Any = model
        self._saved_statistics, self.commit = statistics, commit
        self._config = replace(config, normalizes_each_frame=is_per_frame(statistics, model.observation_space))
        self._source = "a model"
        self._last_env: environments.Env | None = None
        self._calls_without_state = 0

    @classmethod
    def load(
        cls,
        folder: str | Path,
        *,
        best: bool = False,
        device: str = "auto",
        classes: Iterable[Any] = (),
        trust_remote_code: bool = False,
        env: LiveEnv | None = None,
        env_kwargs: Mapping[str, Any] | None = None,
        eval_env_kwargs: Mapping[str, Any] | None = None,
        overrides: Overrides = (),
        vec_normalize: str | Path | None = None,
    ) -> "Agent":
        """Open a run, a pulled folder, or a zip of this package, SB3 or sb3-contrib. It acts without its env.

        As in ``sb3_ext.hub.pull``, opening a pulled folder runs none of its author's code. A run or a zip is unpickled,
        and what a run's config names is imported, so open only those that you trust.

        :param best: take the run's model with the best periodic evaluation, and not the final one
        :param classes: your own copies of the classes that a pulled folder needs, or the subclass that saved a model
        :param trust_remote_code: for a pulled folder, import what it names
        :param env: an id, a class or a factory, if the file names no env or one that cannot be found here. For a zip,
            it may also be an env or a ``VecEnv`` that is wrapped as in training.
        :param env_kwargs: arguments of the env, on top of the stored ones
        :param eval_env_kwargs: likewise, for evaluations alone
        :param overrides: changes to the env's settings, such as ``{"frame_stack": 4}``
        :param vec_normalize: for a zip, the file that ``VecNormalize.save`` wrote
        """
        trust, path = Trust(classes, trust_remote_code), Path(folder)
        agent = cls(*open_agent(path, best=best, device=device, trust=trust, env=env, vec_normalize=vec_normalize))
        agent._source = str(folder)
        agent._override(overrides, keyword_overrides(env_kwargs=env_kwargs, eval_env_kwargs=eval_env_kwargs))
        return agent

    def _override(self, *overrides: Overrides, is_for_training: bool = False) -> None:
        self._config = with_env_overrides(self._config, *overrides, is_for_training=is_for_training)

    def save(self, folder: str | Path) -> Path:
        """Write a new folder that the commands take as a finished run, and return it."""
        config = self._config if self._has_own_env() else env_config(self.model, None)
        save_as_run(self.model, config, self._statistics(), Path(folder))
        return Path(folder)

    def _has_own_env(self) -> bool:
        """Whether the config still describes the model's env, if that has one."""
        return self.model.env is None or self.model.env in self._own_envs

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

    def _env_observation_space(self) -> Any:
        """A new env is the last resort, since some cannot be opened while the user's copy is open."""
        if self._config.env_observation_space is not None:
            return self._config.env_observation_space
        if self._last_env is None:
            try:
                self.make_env().close()
            except UsageError:
                return inferred_env_space(self._config, self.model.observation_space)
        assert self._last_env is not None
        return self._last_env.observation_space

    @cached_property
    def _pipeline(self) -> ObservationPipeline:
        stub = StubEnv(self._env_observation_space(), self.model.action_space)
        env = environments.wrap_for_model(self._config, environments.vectorize(self._config, [stub], None))
        apply_statistics(env, self._statistics(), training=False)
        pipeline = ObservationPipeline(env)
        if difference := space_difference(self.model, env, ignores_bounds=True):
            raise UsageError(f"The model does not fit {self._config.env_id} as its config builds it: {difference}.")
        return pipeline

    def _current_pipeline(self) -> ObservationPipeline:
        """Return it with the statistics as they are now, since the model may have trained further."""
        vars(self).pop("_pipeline", None)
        return self._pipeline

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

    def evaluate(
        self,
        episodes: int = 20,
        *,
        seed: int = EVALUATION_SEED,
        deterministic: bool = True,
        baseline: Baseline | None = None,
    ) -> Score:
        """Play whole episodes, and score them by the env's own rewards, whatever wrappers do to those.

        :param baseline: also score this on the same episodes: ``"random"``, or a function from an observation to an
            action
        """
        arguments = self._config, self.model, self._statistics(), episodes, seed, deterministic
        if baseline is None:
            return evaluate_model(*arguments)
        rule, shared = baselines.find_rule(baseline), baselines.SharedEpisodes()
        score = evaluate_model(*arguments, around_reset=shared.record)
        return replace(score, baseline=baselines.score_baseline(self._config, rule, score.episodes, int(seed), shared))

    def record_video(
        self, path: str | Path, episodes: int = 1, *, seed: int = EVALUATION_SEED, deterministic: bool = True
    ) -> Score:
        """Record the first episodes that ``evaluate`` plays, as ``.mp4`` or ``.gif``, and return their score."""
        with writing_video(Path(path)) as video:
            return evaluate_model(self._config, self.model, self._statistics(), episodes, seed, deterministic, video)


AgentSource: TypeAlias = str | Path | Agent | BaseAlgorithm


def as_agent(source: AgentSource, **options: Any) -> Agent:
    """:param options: for a path, the arguments of ``Agent.load``; for a model, those of ``Agent``"""
    if isinstance(source, str | PathLike):
        return Agent.load(source, **options)
    given = {name: value for name, value in options.items() if value is not None and value is not False}
    if misplaced := sorted(given.keys() - (() if isinstance(source, Agent) else ("env", "env_kwargs"))):
        raise UsageError(f"{misplaced[0]} is for a path. Pass it to Agent.load, when the agent is opened.")
    if not isinstance(source, Agent | BaseAlgorithm):
        raise UsageError(f"A path, an Agent or a model is needed; got {type(source).__name__}.")
    return source if isinstance(source, Agent) else Agent(source, **given)
