"""The work of ``Class.recommended``: making the envs, and turning a recipe into the constructor's arguments."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, TypeAlias

import gymnasium
import numpy as np
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import VecEnv
from torch import nn

from sb3_ext._errors import OptionError
from sb3_ext._options import COUNT, Number, check_names, check_values, rules_of, without_numpy_scalars
from sb3_ext.features.part import Part, Saved
from sb3_ext.loops.mask_sources import gives_masks
from sb3_ext.loops.schedules import read_schedule
from sb3_ext.loops.vec_envs import FastDummyVecEnv
from sb3_ext.loops.vector_env import AnyEnv
from sb3_ext.recipes import RECIPES
from sb3_ext.recipes.recipe import Task, WarmUp, constant_values, policy_name, task_values

EnvSource: TypeAlias = AnyEnv | str | Callable[[], AnyEnv]

_NESTED = "policy_kwargs."
_SEED = Number(at_least=0, below=2**32, whole=True, optional=True)
_VECTORISED = (VecEnv, gymnasium.vector.VectorEnv)


def build_recommended(cls: Any, source: EnvSource, seed: int | None, options: dict[str, Any]) -> Any:
    check_names(f"{cls.__name__}.recommended()", options, [*cls._options(), "n_envs", "policy"])
    seed, given = without_numpy_scalars((seed, dict(options)))
    check_values(rules_of(cls._options()) | {"n_envs": COUNT, "seed": _SEED}, given | {"seed": seed})
    if not isinstance(given.get("policy_kwargs"), dict | None):
        raise TypeError(f"policy_kwargs must be a dict; got {given['policy_kwargs']!r}.")
    recipe = RECIPES[cls._library_name()]
    own = given | {f"{_NESTED}{key}": value for key, value in (given.get("policy_kwargs") or {}).items()}
    chosen = constant_values(recipe) | own
    if seed is not None:
        set_random_seed(seed)  # An env's constructor may draw from the global generators.
    with ExitStack() as made:
        env = cls._wrap_env(_envs(cls, source, chosen["n_envs"], made))
        if given.get("n_envs", env.num_envs) != env.num_envs:
            raise OptionError(
                f"n_envs={given['n_envs']} needs an env's id, class or factory, to make copies from. "
                f"The env that was passed has n_envs={env.num_envs}."
            )
        looks_for_masks = "use_action_masks" in recipe.keys() - chosen.keys()
        task = Task(env.observation_space, env.action_space, env.num_envs, looks_for_masks and gives_masks(env), chosen)
        values = {key: value for key, value in chosen.items() if key not in own} | task_values(recipe, task)
        arguments = _as_arguments(cls, values, env) | {key: value for key, value in given.items() if key != "n_envs"}
        nested = {key.removeprefix(_NESTED): value for key, value in (own | values).items() if key.startswith(_NESTED)}
        if isinstance(activation := values.get(f"{_NESTED}activation_fn"), str):
            nested["activation_fn"] = getattr(nn, activation.removeprefix("nn."))
        policy = arguments.pop("policy", None) or values.get("policy")
        policy = policy or policy_name(env.observation_space, list(cls.policy_aliases))
        model = cls(policy, env, **arguments | {"seed": seed, "policy_kwargs": nested})
        made.pop_all()  # The envs that were made here are closed only if something has failed.
    model._recommended_n_envs = None if given.keys() & cls._per_env_options else model.n_envs
    if "learning_starts" in values and isinstance(warm_up := recipe["learning_starts"].value, WarmUp):
        model._warm_up.follow_budget(warm_up)
    return model


def _envs(cls: Any, source: Any, count: int, made: ExitStack) -> Any:
    if isinstance(source, (gymnasium.Env, *_VECTORISED)):
        return source
    if not (isinstance(source, str) or callable(source)):
        raise TypeError(f"env must be an env's id, class or factory, an env, or a VecEnv; got {type(source).__name__}.")
    make, envs = partial(gymnasium.make, source) if isinstance(source, str) else source, list[Any]()
    while len(envs) < count:
        if not isinstance(env := make(), (gymnasium.Env, *_VECTORISED)):
            raise TypeError(f"The env's class or factory must give a gymnasium.Env; it gave {type(env).__name__}.")
        made.callback(env.close)
        if isinstance(env, _VECTORISED):
            return env
        if any(env.unwrapped is earlier.unwrapped for earlier in envs):
            raise OptionError("The factory gave the same env twice. Let it make a new one, or pass that env itself.")
        cls._check_env_spaces(env)
        envs.append(env if is_wrapped(env, Monitor) else Monitor(env))
    vec_env = FastDummyVecEnv([partial(envs.__getitem__, index) for index in range(count)])
    vec_env.made_from = source
    return vec_env


def _as_arguments(cls: Any, values: dict[str, Any], env: VecEnv) -> dict[str, Any]:
    options = cls._options()
    arguments = {
        key: read_schedule(key, value) if options[key].takes_schedule and isinstance(value, str) else value
        for key, value in values.items()
        if key in options
    }
    if "noise_std" in values and env.action_space.shape is not None:
        stds = np.full(env.action_space.shape, values["noise_std"])
        arguments["action_noise"] = NormalActionNoise(np.zeros_like(stds), stds)
    return arguments


class BudgetWarmUp(Part):
    """Sets the ``learning_starts`` of a recommended model at each ``learn``, until the user assigns another value."""

    _state = Saved[Any]("_budget_warm_up", None)
    """The fields of the ``WarmUp``, and the value that was last set."""

    def follow_budget(self, warm_up: WarmUp) -> None:
        self._state = *warm_up, self.model.learning_starts

    def rule(self) -> WarmUp | None:
        if self._state is None or self._state[2] != self.model.learning_starts:
            return None
        return WarmUp(*self._state[:2])

    def start(self, total_timesteps: float) -> None:
        """Transitions from earlier calls count towards the warm-up, so a trained model does not act at random again."""
        model = self.model
        if (warm_up := self.rule()) is not None:
            buffer = model.replay_buffer
            earlier = max(buffer.size() * buffer.n_envs - model.num_timesteps, 0)
            model.learning_starts = max(warm_up.steps(total_timesteps) - earlier, 0)
            self.follow_budget(warm_up)
