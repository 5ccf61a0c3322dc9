"""What a run, an agent or a live model was made from, as plain data."""

import logging
from typing import Any, NamedTuple

from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_ext._errors import UsageError
from sb3_ext.config.registry import Algorithm
from sb3_ext.hub.live_envs import describe_env
from sb3_ext.hub.live_models import algorithm_of, describe_model
from sb3_ext.hub.plain import Describer
from sb3_ext.runs.agent import Agent
from sb3_ext.runs.environments import Env
from sb3_ext.runs.normalization import Statistics, statistics_of

_ENV_KEYS = {"env_kwargs", "monitor_kwargs", "env_wrapper", "vec_env_wrapper", "normalize", "frame_stack"}

logger = logging.getLogger("sb3_ext")


class Recipe(NamedTuple):
    model: Any
    algorithm: Algorithm
    env_id: str
    entry: dict[str, Any]
    schedules: dict[str, Any]
    statistics: Statistics | None
    classes: list[Any]


def of_run(agent: Agent) -> Recipe:
    """For an agent that has just been loaded, and so is as its config says."""
    config = agent._config
    entry = Describer().plain(config.entry(), "config")
    return Recipe(agent.model, config.algorithm, config.env_id, entry, {}, agent._statistics(), [])


def of_agent(agent: Agent) -> Recipe:
    """Its model may have been changed and trained further, so at most the env is as its config says."""
    if agent.model.env is not None and agent.model.env not in agent._own_envs:
        return of_model(agent.model, None)
    config, describer = agent._config, Describer()
    describer.classes += (config.classes or {}).values()
    entry = describer.plain(config.settings.model_dump(include={*_ENV_KEYS, "eval_max_steps"}), "config")
    return of_parts(agent.model, config.env_id, entry, agent._statistics(), describer)


def of_model(model: Any, env: VecEnv | Env | str | None) -> Recipe:
    outer, inner = (env, None) if isinstance(env, VecEnv) else (model.get_env(), env)
    describer = Describer()
    env_id, entry = describe_env(outer, inner, describer)
    statistics = None if outer is None else statistics_of(outer)
    if model.get_env() is not None and _observed(statistics_of(model.get_env())) not in ([], _observed(statistics)):
        raise UsageError(
            "env= does not normalise observations as the model's own env does, so the published agent would act "
            "otherwise. Leave it out, or pass a Gymnasium env, which goes inside the model's VecNormalize."
        )
    # The off-policy classes keep this with or without VecNormalize.
    if statistics is None and isinstance(model, OnPolicyAlgorithm) and model._last_original_obs is not None:
        logger.warning("This model was trained with VecNormalize, and its env has none. Pass that one as env=.")
    elif outer is None:
        logger.warning("This model goes up without normalisation. If it had a VecNormalize, pass that as env=.")
    return of_parts(model, env_id, entry, statistics, describer)


def _observed(statistics: Statistics | None) -> list[Any]:
    return [] if statistics is None else list(statistics["observations"])


def of_parts(
    model: Any, env_id: str, env_entry: dict[str, Any], statistics: Statistics | None, describer: Describer
) -> Recipe:
    algorithm = algorithm_of(model)
    entry, schedules = describe_model(model, algorithm, describer)
    return Recipe(model, algorithm, env_id, entry | env_entry, schedules, statistics, describer.classes)
