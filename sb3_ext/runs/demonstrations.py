"""Writing the episodes of an agent, or of the user's own function, as demonstrations."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from os import PathLike
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from stable_baselines3.common.utils import set_random_seed

from sb3_ext._errors import UsageError
from sb3_ext.config.env_ids import EnvSource, named_env
from sb3_ext.config.imports import find_callable
from sb3_ext.config.loading import checked_config
from sb3_ext.config.overrides import Overrides, keyword_overrides
from sb3_ext.config.registry import OURS
from sb3_ext.config.yaml_io import Document
from sb3_ext.demonstrations import sources
from sb3_ext.features.info_masks import InfoMasks, has_mask
from sb3_ext.loops.rng import RngState
from sb3_ext.runs.agent import Agent, AgentSource, as_agent
from sb3_ext.runs.baselines import fitted_action
from sb3_ext.runs.env_overrides import with_env_overrides
from sb3_ext.runs.environments import make_env
from sb3_ext.runs.episode_monitor import step_limit
from sb3_ext.runs.evaluation import EVALUATION_SEED, checked_episodes_and_seed, isolated_rng, uses_action_masks
from sb3_ext.runs.folder import file_for

_NAME = "demonstrations.npz"
_Steps = list[dict[str, Any]]


def record_demonstrations(
    run: AgentSource | Callable[..., Any],
    out: str | Path | None = None,
    episodes: int = 20,
    *,
    best: bool = False,
    seed: int = EVALUATION_SEED,
    deterministic: bool = True,
    **options: Any,
) -> Path:
    """Play whole episodes, write them as an ``.npz`` file for ``demonstrations=``, and return its path.

    :param run: the expert: a path, an ``Agent`` or a model; or a function from an observation to an action, or its
        ``"module:function"``. The function is also given ``action_masks`` and ``episode_start`` if it names them.
    :param out: a file that does not exist yet; by default ``demonstrations.npz``, in the run's folder if there is one
    :param options: further arguments of ``Agent.load``. A function needs ``env``, which is an id, a class, a factory
        or an env, and takes ``env_kwargs`` and ``overrides``.
    """
    episodes, seed = checked_episodes_and_seed(episodes, seed)
    expert: Any = find_callable(str(run)) if _names_a_function(run) else run
    if not callable(expert):
        expert = as_agent(expert, best=best, **options)
    is_path = isinstance(run, str | PathLike) and isinstance(expert, Agent)
    path = file_for(Path(str(run) if is_path else ""), _NAME) if out is None else Path(out)
    if path.exists():
        raise UsageError(f"{path} already exists. Delete it, or choose another name with --out.")
    if isinstance(expert, Agent):
        steps = _play_agent(expert, episodes, seed, deterministic)
    else:
        options.pop("device", None)  # The command always passes it.
        given = [*options, *["best"] * best, *["deterministic"] * (not deterministic)]
        if misplaced := sorted({*given} - {"env", "env_kwargs", "overrides"}):
            raise UsageError(f"{misplaced[0]} is for a model. A function takes env, env_kwargs and overrides.")
        steps = _play_function(expert, episodes, seed, **options)
    path.parent.mkdir(parents=True, exist_ok=True)
    sources.write(path, {name: np.array([step[name] for step in steps]) for name in steps[0]})
    return path


def _names_a_function(run: Any) -> bool:
    if not isinstance(run, str | PathLike) or Path(run).exists() or Path(f"{run}.zip").exists():
        return False
    module, _, name = str(run).rpartition(":")
    return all(part.isidentifier() for part in (*module.split("."), *name.split(".")))


def _play_agent(agent: Agent, episodes: int, seed: int, deterministic: bool) -> _Steps:
    state = None

    def act(observation: Any, episode_start: bool, **masks: Any) -> Any:
        nonlocal state
        action, state = agent.predict(observation, state, episode_start, deterministic, **masks)
        return action

    with isolated_rng(agent.model, seed), closing(agent.make_env()) as env:
        return _play(env, act, episodes, seed, uses_action_masks(agent.model), step_limit(agent._config, env))


def _play_function(
    function: Callable[..., Any],
    episodes: int,
    seed: int,
    env: EnvSource | gymnasium.Env[Any, Any] | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    overrides: Overrides = (),
) -> _Steps:
    if env is None:
        raise UsageError("A function needs an env to play in. Name that with --env, or env= from Python.")
    if isinstance(env, gymnasium.Env) and (env_kwargs or overrides):
        raise UsageError("env_kwargs and overrides need an env's id, class or factory, and not an env that is made.")
    env_id, keywords = ("unknown", {}) if isinstance(env, gymnasium.Env) else named_env(env)
    config = checked_config(OURS[0], env_id, Document({}, "The env"))  # Only its settings for the env are used.
    config = with_env_overrides(config, keywords, overrides, keyword_overrides(env_kwargs=env_kwargs))
    with ExitStack() as stack:
        stack.callback(RngState.capture().restore)
        set_random_seed(seed)
        made = env if isinstance(env, gymnasium.Env) else stack.enter_context(closing(make_env(config)))
        limit, has_method = step_limit(config, made), made.has_wrapper_attr("action_masks")
        can_mask = not isinstance(made.action_space, gymnasium.spaces.Box)
        is_masked = can_mask and (has_method or has_mask(made.reset(seed=seed)[1]))
        names = inspect.signature(function).parameters.keys() & {"action_masks", "episode_start"}

        def act(observation: Any, **extras: Any) -> Any:
            action = function(observation, **{name: extras.get(name) for name in names})
            return fitted_action(action, made.action_space, "The expert")

        return _play(InfoMasks(made) if is_masked and not has_method else made, act, episodes, seed, is_masked, limit)


def _play(env: Any, act: Callable[..., Any], episodes: int, seed: int, is_masked: bool, limit: int | None) -> _Steps:
    seeds = (None if episode else seed for episode in range(episodes))
    return [step for each in seeds for step in _play_episode(env, act, each, is_masked, limit)]


def _play_episode(env: Any, act: Callable[..., Any], seed: int | None, is_masked: bool, limit: int | None) -> _Steps:
    def masks(name: str) -> dict[str, Any]:
        return {name: np.array(env.get_wrapper_attr("action_masks")(), bool).ravel()} if is_masked else {}

    def copied(name: str) -> dict[str, Any]:  # An env may write each observation into the same array.
        return {key: np.array(part) for key, part in sources.named(name, observation).items()}

    observation, _ = env.reset(seed=seed)
    steps: _Steps = []
    while not steps or not (steps[-1]["terminations"] or steps[-1]["truncations"]):
        before, legal = copied("observations"), masks("action_masks")
        action = act(observation, episode_start=not steps, **legal)
        observation, reward, terminated, truncated, _ = env.step(action.copy())  # The env may edit its action.
        ends = {"terminations": bool(terminated), "truncations": bool(truncated) or len(steps) + 1 == limit}
        # As in training, the env is not asked for the mask of a terminal state, since it may have none.
        no_masks = {f"next_{name}": np.zeros_like(mask) for name, mask in legal.items()}
        after = copied("next_observations") | (no_masks if terminated else masks("next_action_masks"))
        steps.append({**before, **legal, "actions": action, "rewards": float(reward), **after, **ends})
    return steps
