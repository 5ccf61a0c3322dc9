"""The commands that start and resume a run, as functions."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from sb3_ext._errors import UsageError
from sb3_ext.config.env_ids import EnvSource, named_env
from sb3_ext.config.loading import ConfigSource, load_config
from sb3_ext.config.overrides import Overrides, keyword_overrides
from sb3_ext.config.registry import AlgorithmSource, find_algorithm
from sb3_ext.runs import fine_tuning
from sb3_ext.runs.agent import AgentSource, as_agent
from sb3_ext.runs.recommended import with_task_values
from sb3_ext.runs.training import continue_run, start_run


def train(
    algo: AlgorithmSource,
    env: EnvSource,
    *,
    recommended: bool = False,
    config: ConfigSource = None,
    overrides: Overrides = (),
    timesteps: int | None = None,
    seed: int | None = None,
    out: str | Path | None = None,
    progress_bar: bool = False,
    env_kwargs: Mapping[str, Any] | None = None,
    eval_env_kwargs: Mapping[str, Any] | None = None,
    trained_agent: AgentSource | None = None,
    device: str | None = None,
) -> Path:
    """Train, and return the run's folder. Ctrl-C and SIGTERM save a checkpoint, and then raise.

    :param algo: an algorithm in any spelling, such as ``"dual-clip-ppo"``; or a subclass of one, or its
        ``"module:Class"``
    :param env: a Gymnasium id, an env's class or a factory; or ``"module:Env-v0"``, ``"module:Class"`` or
        ``"module:factory"``
    :param recommended: start from the algorithm's recipe, and not from the shipped config. ``config`` goes on top.
    :param config: a file in RL Zoo's dialect, or a dict of settings; by default the shipped one
    :param overrides: changes to it, as ``{"policy_kwargs.net_arch": [64]}`` or ``["gamma=0.98"]``
    :param timesteps: in place of the config's ``n_timesteps``
    :param seed: in place of the config's; if neither is given, one is drawn
    :param out: the folder to make; by default a new one in ``runs/``
    :param env_kwargs: arguments of the env, on top of the config's. They may hold NumPy arrays.
    :param eval_env_kwargs: arguments that go on top of those in every evaluation
    :param trained_agent: go on from this run, zip, pulled folder, ``Agent`` or model, with its weights, optimisers,
        statistics and settings. ``config`` goes on top. For a repo, pass what ``sb3_ext.hub.pull`` returns.
    :param device: in place of the config's
    :raises UsageError: for a mistake in any of these, before anything is created
    """
    given = keyword_overrides(
        n_timesteps=timesteps, seed=seed, device=device, env_kwargs=env_kwargs, eval_env_kwargs=eval_env_kwargs
    )
    agent, inherited, exploration = None, None, {}
    if trained_agent is not None:
        if recommended:
            raise UsageError("A run that goes on from a model has that model's settings. Leave --recommended out.")
        algorithm = find_algorithm(algo)
        options = {
            "env": named_env(env)[0],
            "device": "cpu",
            "classes": [algorithm.load_class()] * algorithm.is_subclass,
        }
        agent = as_agent(trained_agent, **options if isinstance(trained_agent, str | PathLike) else {})
        inherited = fine_tuning.inherited_settings(agent, algorithm)
        exploration = fine_tuning.exploration_overrides(agent, algorithm)
    loaded = load_config(algo, env, config, exploration, overrides, given, recommended=recommended, inherited=inherited)
    return start_run(with_task_values(loaded) if recommended else loaded, out, progress_bar=progress_bar, agent=agent)


def resume(
    run: str | Path,
    *,
    progress_bar: bool = False,
    env: EnvSource | None = None,
    algo: AlgorithmSource | None = None,
    device: str | None = None,
) -> Path:
    """Finish a run from its newest whole checkpoint, or from its start if it has none, and return its folder.

    This unpickles, and imports what the run's config names: resume only runs that you trust.

    :param env: the run's env, if this process cannot find it, as when a script defined it
    :param algo: likewise, the run's subclass of an algorithm
    :param device: in place of the config's
    """
    return continue_run(run, progress_bar=progress_bar, env=env, algo=algo, device=device)
