"""Describing a run, an agent or a live model as plain data, from which it can be built again."""

import logging
from typing import Any, NamedTuple

from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_ext._errors import UsageError
from sb3_ext.config.registry import Algorithm
from sb3_ext.hub.export.live_envs import describe_env
from sb3_ext.hub.export.live_models import algorithm_of, describe_model
from sb3_ext.hub.export.serializing import Serializer
from sb3_ext.runs.agent import Agent
from sb3_ext.runs.environments import Env
from sb3_ext.runs.normalization import Statistics, statistics_of

_ENV_KEYS = {"env_kwargs", "monitor_kwargs", "env_wrapper", "vec_env_wrapper", "normalize", "frame_stack"}

logger = logging.getLogger("sb3_ext")


class AgentSpec(NamedTuple):
    model: Any
    algorithm: Algorithm
    env_id: str
    entry: dict[str, Any]
    schedules: dict[str, Any]
    statistics: Statistics | None
    classes: list[Any]


def from_run(agent: Agent) -> AgentSpec:
    """Describe an agent that has just been loaded from a run, and so matches its config."""
    config = agent._config
    entry = Serializer().serialize(config.entry(), "config")
    return AgentSpec(agent.model, config.algorithm, config.env_id, entry, {}, agent._statistics(), [])


def from_agent(agent: Agent) -> AgentSpec:
    """The agent's model may have been changed or trained further, so only the env is taken from its config."""
    if agent.model.env is not None and agent.model.env not in agent._own_envs:
        return from_model(agent.model, None)
    config, serializer = agent._config, Serializer()
    serializer.classes += (config.classes or {}).values()
    entry = serializer.serialize(config.settings.model_dump(include={*_ENV_KEYS, "eval_max_steps"}), "config")
    return from_parts(agent.model, config.env_id, entry, agent._statistics(), serializer)


def from_model(model: Any, env: VecEnv | Env | str | None) -> AgentSpec:
    outer, inner = (env, None) if isinstance(env, VecEnv) else (model.get_env(), env)
    serializer = Serializer()
    env_id, entry = describe_env(outer, inner, serializer)
    statistics, own_statistics = (None if each is None else statistics_of(each) for each in (outer, model.get_env()))
    trained_with = own_statistics and own_statistics["observations"]
    if trained_with and trained_with != (statistics and statistics["observations"]):
        raise UsageError(
            "env= does not normalise observations as the model's own env does, so the published agent would act "
            "otherwise. Leave it out, or pass a Gymnasium env, which goes inside the model's VecNormalize."
        )
    # An off-policy model sets `_last_original_obs` even without VecNormalize, so only on-policy ones are checked.
    if statistics is None and isinstance(model, OnPolicyAlgorithm) and model._last_original_obs is not None:
        logger.warning("This model was trained with VecNormalize, and its env has none. Pass that one as env=.")
    elif outer is None:
        logger.warning("This model goes up without normalisation. If it had a VecNormalize, pass that as env=.")
    return from_parts(model, env_id, entry, statistics, serializer)


def from_parts(
    model: Any, env_id: str, env_entry: dict[str, Any], statistics: Statistics | None, serializer: Serializer
) -> AgentSpec:
    algorithm = algorithm_of(model)
    entry, schedules = describe_model(model, algorithm, serializer)
    return AgentSpec(model, algorithm, env_id, entry | env_entry, schedules, statistics, serializer.classes)
