"""Describing a run, an agent or a live model as plain data, from which it can be built again."""

import logging
from typing import Any, NamedTuple

from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_ext._errors import UsageError
from sb3_ext.config.registry import Algorithm, find_algorithm
from sb3_ext.config.settings import ENV_SETTINGS
from sb3_ext.runs.agent import Agent
from sb3_ext.runs.environments import find_spec
from sb3_ext.runs.live.envs import LiveEnv, describe_env
from sb3_ext.runs.live.models import describe_model
from sb3_ext.runs.live.serializing import Serializer
from sb3_ext.runs.normalization import Statistics, statistics_of

logger = logging.getLogger("sb3_ext")


class AgentSpec(NamedTuple):
    model: Any
    algorithm: Algorithm
    env_id: str
    entry: dict[str, Any]
    schedules: dict[str, Any]
    statistics: Statistics | None
    classes: list[Any]
    env_observation_space: Any = None


def from_run(agent: Agent) -> AgentSpec:
    """Describe an agent that has just been loaded from a file, and so matches its config."""
    config = agent._config
    if config.algorithm.is_subclass or not config.built_the_model:
        return from_agent(agent)
    find_spec(config)
    entry, space = Serializer().serialize(config.entry(), "config"), agent._env_observation_space()
    return AgentSpec(agent.model, config.algorithm, config.env_id, entry, {}, agent._statistics(), [], space)


def from_agent(agent: Agent) -> AgentSpec:
    """The agent's model may have been changed or trained further, so only the env is taken from its config."""
    if not agent._has_own_env():
        return from_model(agent.model, None)
    config, serializer = agent._config, Serializer()
    find_spec(config)  # A bundle is rebuilt with full trust, which a pulled agent's env may not have.
    serializer.classes += (config.classes or {}).values()
    entry = serializer.serialize(config.settings.model_dump(include=set(ENV_SETTINGS)), "config")
    spec = from_parts(agent.model, config.env_id, entry, agent._statistics(), serializer)
    return spec._replace(env_observation_space=agent._env_observation_space())


def from_model(model: Any, env: LiveEnv | None) -> AgentSpec:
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
    spec = from_parts(model, env_id, entry, statistics, serializer)
    return spec._replace(env_observation_space=outer and outer.unwrapped.observation_space)


def from_parts(
    model: Any, env_id: str, env_entry: dict[str, Any], statistics: Statistics | None, serializer: Serializer
) -> AgentSpec:
    algorithm = _published_algorithm(type(model))
    entry, schedules = describe_model(model, algorithm, serializer)
    for name, values in schedules.items():
        logger.warning("The schedule of %s is kept as %d points; config.yml has it linear.", name, len(values))
    return AgentSpec(model, algorithm, env_id, entry | env_entry, schedules, statistics, serializer.classes)


def _published_algorithm(cls: Any) -> Algorithm:
    """Return the class's own algorithm, or the nearest base class that a bundle can name."""
    base = (algorithm := find_algorithm(cls).base).load_class()
    if cls.predict is not base.predict:
        raise UsageError(f"{cls.__name__} has its own predict(), so a pulled {base.__name__} would act otherwise.")
    if cls is not base:
        logger.warning("%s is published as %s, without what it adds to training.", cls.__name__, base.__name__)
    return algorithm
