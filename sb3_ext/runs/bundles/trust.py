"""Deciding what a bundle's config may use. It leaves with a closed set of classes, and so can import nothing."""

import logging
import math
import re
import reprlib
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from sb3_ext._errors import UsageError
from sb3_ext.config import env_ids
from sb3_ext.config.config import Config
from sb3_ext.config.expressions import names_a_class
from sb3_ext.config.imports import find_class
from sb3_ext.config.options import located
from sb3_ext.runs.bundles import allowed

HOW_TO_TRUST = "pass trust_remote_code=True, or --trust-remote-code to a command"
_SCALARS_PER_STEP = 8

logger = logging.getLogger("sb3_ext")


class Trust:
    """What the caller has allowed, beyond the fixed list."""

    def __init__(self, classes: Iterable[Any] = (), remote_code: bool = False) -> None:
        if not isinstance(remote_code, bool):  # The text "false" would count as true.
            raise UsageError(f"trust_remote_code must be True or False; got {remote_code!r}.")
        self.remote_code = remote_code
        self.classes: list[Any] = [classes] if callable(classes) else list(classes)
        for each in self.classes:
            if not (callable(each) and hasattr(each, "__name__")):
                raise UsageError(f"classes takes a list of the classes themselves; got {reprlib.repr(each)} in it.")

    def given(self, name: str) -> Any:
        """The caller's class of this name. Its module may differ: the author's was often ``__main__``."""
        namesakes = [each for each in self.classes if each.__name__ == name.rpartition(".")[2]]
        exact = [each for each in namesakes if f"{each.__module__}.{each.__name__}" == name]
        return next(iter(exact + namesakes), None)

    def vetted(self, config: Config, numbers_per_step: int, source: str) -> Config:
        """The config with the classes that it may use. Raises ``UsageError`` with all else that it needs."""
        if not self.remote_code:
            self._refuse_needs(config, numbers_per_step, source)
            config = self._without_unknown_callbacks(replace(config, env_id=env_ids.without_module(config.env_id)))
            config = self._with_own_names(config)
        classes = {}
        for key, name in _named_classes(config):
            with located(config.origin, (key,)):
                classes[name] = self.given(name) or _imported(allowed.allowed_path(key, name) or name)
        return replace(config, classes=classes)

    def needs(self, config: Config, numbers_per_step: int) -> list[str]:
        """What stands between this config and loading it without trust."""
        named = _named_classes(config)
        missing = [name for key, name in named if not (self.given(name) or allowed.allowed_path(key, name))]
        needs = [f"the class {_shown(name)}" for name in dict.fromkeys(missing)]
        if not (_is_standard(config.env_id) or self._has_env(config.env_id)):
            needs.append(f"the env {config.env_id}")
        return needs + list(self._unusual_arguments(config)) + list(_unusual_sizes(config, numbers_per_step))

    def _refuse_needs(self, config: Config, numbers_per_step: int, source: str) -> None:
        if not (needs := self.needs(config, numbers_per_step)):
            return
        if ":" not in config.env_id and env_ids.registered(config.env_id) is None:
            raise UsageError(
                f"{source} needs the env {config.env_id}, which is not registered here. Atari games come with "
                "pip install 'sb3-ext[atari]'. Register any other, and pass its class in classes=[...]."
            )
        advice = ""
        if any(need.startswith(("the class ", "the env ")) for need in needs):
            advice = "Pass your own copies to pull or Agent.load as classes=[...]; an env must be registered too. "
        raise UsageError(
            f"{source} needs what is not run or allowed by default: {'; '.join(needs[:10])}. "
            f"{advice}If you trust its author, {HOW_TO_TRUST}."
        )

    def _has_env(self, env_id: str) -> bool:
        spec = env_ids.registered(env_ids.without_module(env_id))
        maker = None if spec is None else spec.entry_point
        return bool(self.given(maker.replace(":", "."))) if isinstance(maker, str) else maker in self.classes

    def _unusual_arguments(self, config: Config) -> Iterator[str]:
        """Whoever passes a class in has read what it does with its arguments; the listed ones may open files."""
        settings = config.settings
        calls = [("monitor_kwargs", settings.monitor_kwargs), ("env_kwargs", settings.env_kwargs)]
        if not _is_standard(config.env_id):
            calls.pop()
        wrappers = (item for call in settings.env_wrapper + settings.vec_env_wrapper for item in call.items())
        calls += [(name, arguments) for name, arguments in wrappers if not self.given(name)]
        stacked = [settings.frame_stack or 1]
        for caller, arguments in calls:
            for key, value in arguments.items():
                if not all(_is_usual(key, leaf) for leaf in _leaves(value)):
                    yield f"{_shown(key)}={reprlib.repr(value)} for {_shown(caller)}"
                elif key in allowed.STACK_SIZES and isinstance(value, int):
                    stacked.append(max(value, 1))
        if math.prod(stacked) > allowed.MOST_STACKED:
            yield f"a stack of more than {allowed.MOST_STACKED} frames"

    def _without_unknown_callbacks(self, config: Config) -> Config:
        """An agent acts without them, and its config must be safe to train from."""
        calls = config.settings.callback
        if unknown := [_shown(name) for call in calls for name in call if not self.given(name)]:
            logger.warning("The author trained with callbacks, which are left out: %s.", ", ".join(unknown))
        return config.with_settings(callback=[call for call in calls if all(map(self.given, call))])

    def _with_own_names(self, config: Config) -> Config:
        """Training from the config must import the caller's classes, and not the modules that the bundle wrote."""

        def own(name: str) -> str:
            return name if (cls := self.given(name)) is None else f"{cls.__module__}.{cls.__name__}"

        def among(key: str, value: Any) -> Any:
            if isinstance(value, dict):
                return {name: among(name, item) for name, item in value.items()}
            return own(value) if isinstance(value, str) and names_a_class(key) else value

        changes: dict[str, Any] = {
            key: [{own(name): arguments for name, arguments in call.items()} for call in getattr(config.settings, key)]
            for key in ("env_wrapper", "vec_env_wrapper", "callback")
        }
        if "." in (policy := config.settings.policy or ""):
            changes["policy"] = own(policy)
        return replace(config, options=among("", config.options)).with_settings(**changes)


def _is_standard(env_id: str) -> bool:
    name = env_id.removeprefix("ale_py:")
    spec = None if ":" in name else env_ids.registered(name)
    return spec is not None and isinstance(spec.entry_point, str) and spec.entry_point.startswith(allowed.ENV_PACKAGES)


def _imported(name: str) -> Any:
    module, _, class_name = name.rpartition(".")
    if module == "__main__" and not hasattr(sys.modules[module], class_name):
        raise UsageError(f"{_shown(class_name)} was in its author's script. Pass your own copy in classes=[...].")
    return find_class(name)


def _named_classes(config: Config) -> Iterator[tuple[str, str]]:
    """Each class that the agent needs, with the key that it stands under."""
    settings = config.settings
    if settings.policy is not None and "." in settings.policy:
        yield "policy", settings.policy
    for key in ("env_wrapper", "vec_env_wrapper"):
        yield from ((key, name) for call in getattr(settings, key) for name in call)
    yield from _classes_among(config.options)


def _classes_among(options: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for key, value in options.items():
        if isinstance(value, dict):
            yield from _classes_among(value)
        elif isinstance(value, str) and names_a_class(key):
            yield key, value


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield value


def _is_usual(key: str, value: Any) -> bool:
    if value is None:
        return True
    if isinstance(value, str):
        return key in allowed.TEXT_ARGUMENTS or (key, value) == ("render_mode", "rgb_array")
    return "file" not in key and not value > allowed.LARGEST_ARGUMENTS.get(key, math.inf)


def _unusual_sizes(config: Config, numbers_per_step: int) -> Iterator[str]:
    entry = config.entry()
    for name, largest in allowed.LARGEST_SETTINGS.items():
        if entry.get(name, 0) > largest:
            yield f"{name}={reprlib.repr(entry[name])}, which is above {largest:,}"
    is_on_policy = issubclass(config.algorithm.load_class(), OnPolicyAlgorithm)
    steps = entry.get("n_steps", 2048) if is_on_policy else 8  # The others hold a few steps until they train.
    if steps * config.settings.n_envs * (numbers_per_step + _SCALARS_PER_STEP) > allowed.MOST_IN_ROLLOUT:
        yield f"a rollout of more than {allowed.MOST_IN_ROLLOUT:,} numbers"


def _shown(name: str) -> str:
    """A stranger's text must not steer the terminal."""
    return name if re.fullmatch(r"[\w.]{1,200}", name) else reprlib.repr(name)
