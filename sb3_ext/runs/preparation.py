"""Building a config's envs and model for training, and refusing what would fail only once training has begun."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_obs_shape
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_ext._errors import NonFiniteError, UsageError
from sb3_ext.config.config import Config
from sb3_ext.config.packing import pack
from sb3_ext.resuming.episodes import RestorableInProcess
from sb3_ext.runs import environments, memory, model_factory
from sb3_ext.runs.env_processes import EnvProcess
from sb3_ext.runs.env_spaces import StubEnv
from sb3_ext.runs.environments import Env
from sb3_ext.runs.evaluation import isolated_rng
from sb3_ext.runs.logs import check_logs
from sb3_ext.runs.matching import require_fitting_env
from sb3_ext.runs.normalized_parts import with_normalized_parts

logger = logging.getLogger("sb3_ext")


@contextmanager
def prepared(
    config: Config, *, is_new: bool = True, processes: Sequence[EnvProcess] = ()
) -> Iterator[tuple[Config, Any]]:
    """Yield the config with its defaults filled in, and an untrained model. Its envs are closed after the block.

    :param is_new: false for a run that is resumed, whose settings are kept as they are
    :param processes: for ``vec_env: subprocess``. Without them the model has its spaces, but cannot be trained.
    """
    check_logs(config)
    config.require_storable()
    model_factory.check_buildable(config)
    environments.find_spec(config)
    set_random_seed(config.settings.seed or 0)  # The constructor of an env or a wrapper may draw from these.
    with closing(_raw_envs(config, processes)) as raw:
        config = replace(config, env_observation_space=deepcopy(raw.unwrapped.observation_space))
        if is_new:
            config = with_normalized_parts(config, raw.observation_space)
        memory.check_settings(config, raw.observation_space, raw.action_space, is_new=is_new)
        env = environments.wrap_for_model(config, raw)
        _check_replay_can_store(config, env)
        config, model = _with_model(config, env)
        check_evaluation_env(config, model, resets=False)
        yield config, model


def _raw_envs(config: Config, processes: Sequence[EnvProcess]) -> VecEnv:
    count, seed = config.settings.n_envs, config.settings.seed
    if config.settings.vec_env == "dummy":
        return environments.make_raw_vec_env(config, count, seed)
    if processes:
        return environments.make_raw_vec_env(config, count, seed, partial(_restorable_env, config), processes)

    def make(index: int) -> Env:  # A simulator may allow only one copy in a process.
        made.append(
            StubEnv(made[0].observation_space, made[0].action_space) if index else environments.make_env(config)
        )
        return made[-1]

    made: list[Env] = []
    pack(config)  # This refuses what cannot be sent to the processes.
    return environments.make_raw_vec_env(config, count, seed, make)


def _restorable_env(config: Config, _: int) -> Env:
    return RestorableInProcess(environments.make_env(config))


def _with_model(given: Config, env: VecEnv) -> tuple[Config, Any]:
    """If the default replay buffer is too large for the machine, as with images, one that holds the run will do."""
    config, steps = model_factory.with_defaults(given, env), given.settings.n_timesteps
    try:
        return config, model_factory.make_model(config, env)
    except UsageError as error:
        is_oversized = "buffer_size" not in given.options and config.options.get("buffer_size", 0) > steps
        if not (is_oversized and isinstance(error.__cause__, MemoryError)):
            raise
    config = replace(config, options=config.options | {"buffer_size": steps})
    model = model_factory.make_model(config, env)
    logger.warning("The default buffer_size would not fit in memory, so replay holds the run's %s steps.", f"{steps:,}")
    return config, model


def check_evaluation_env(config: Config, model: Any, *, resets: bool) -> None:
    """Refuse an env that cannot be opened once more beside the model's own, if the run evaluates.

    :param resets: also reset it, which is when some envs take their port or lock. The model's envs must have been
        reset, so that a failure is known to come from the further copy.
    """
    settings = config.settings
    if settings.eval_env_kwargs and not resets:
        _check_eval_env_kwargs(config, model)
    elif settings.eval_freq and settings.vec_env == "dummy":
        _check_further_copy(config, model, resets)


def _check_eval_env_kwargs(config: Config, model: Any) -> None:
    try:
        with isolated_rng(model, 0), closing(environments.make_vec_env(config.for_evaluation(), 1, None)) as env:
            require_fitting_env(config, model, env)
    except UsageError as error:
        raise config.origin.error(("eval_env_kwargs",), f"eval_env_kwargs cannot be used. {error}") from None


def _check_further_copy(config: Config, model: Any, resets: bool) -> None:
    try:
        with isolated_rng(model, 0), closing(environments.make_env(config.for_evaluation())) as env:
            if resets:
                env.reset(seed=0)
    except Exception as error:
        raise UsageError(
            f"Evaluations need a further copy of {config.env_id}, which cannot be opened while training's is open "
            f"({type(error).__name__}: {error}). Set eval_freq=0 to train without them."
        ) from error


@contextmanager
def reporting_first_resets(config: Config, model: Any) -> Iterator[None]:
    """Name ``n_envs`` if one env could be reset and the next could not, as when it takes its port at a reset."""
    try:
        yield
    except Exception as error:
        if model._last_obs is not None or model.num_timesteps or isinstance(error, UsageError | NonFiniteError):
            raise
        if config.settings.vec_env == "subprocess":  # Those are reset all at once.
            raise
        # A Monitor notes a reset before it passes that on, so the env that failed is among these.
        if (n_tried := model.env.unwrapped.get_attr("needs_reset").count(False)) < 2:
            raise
        with environments.reporting_further_copy(config, n_tried - 1):
            raise


def _check_replay_can_store(config: Config, env: VecEnv) -> None:
    """Replay stores the observations that ``VecNormalize`` was given, and normalises them when it samples."""
    if not config.algorithm.is_off_policy() or (normalizer := unwrap_vec_normalize(env)) is None:
        return
    key = "vec_env_wrapper" if config.settings.normalize is None else "normalize"
    if get_obs_shape(normalizer.observation_space) != get_obs_shape(env.observation_space):
        raise config.origin.error(
            (key,),
            f"{config.algorithm.name} needs VecNormalize outside the wrappers that stack or reshape observations. "
            "Take it out of vec_env_wrapper, and set normalize.",
        )
    space = env.observation_space
    if config.algorithm.rules_from is not None and not isinstance(space, spaces.Dict) and not space.shape:
        raise config.origin.error(
            (key,),
            f"SB3's replay fails under VecNormalize when an observation is a single number, as in {space}. "
            f"Use {config.algorithm.rules_from}, or add the env_wrapper gymnasium.wrappers.FlattenObservation.",
        )
