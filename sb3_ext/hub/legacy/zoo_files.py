"""Reading the YAML files, cards and normalisation statistics that RL Zoo and huggingface_sb3 write."""

import inspect
import pickle
import re
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from stable_baselines3.common.vec_env import VecNormalize

from sb3_ext._errors import UsageError


def read_tagged_yaml(text: str, source: str) -> dict[Any, Any]:
    """Read YAML that has Python tags as plain data, since the packages that the tags name may not be installed."""
    yaml = YAML(typ="safe", pure=True)

    def plain(node: Node) -> Any:
        tag = str(node.tag)
        if isinstance(node, ScalarNode):
            return tag.partition("python/name:")[2] or yaml.constructor.construct_object(node)
        if isinstance(node, MappingNode):
            fields = {plain(key): plain(value) for key, value in node.value}
            return fields["state"]["_gym_id"] if tag.endswith(".EnvironmentName") else fields
        items = [plain(item) for item in node.value]
        return dict(items[0]) if tag.endswith(".OrderedDict") else items

    try:
        return {} if (root := yaml.compose(text)) is None else dict(plain(root) or {})
    except (YAMLError, LookupError, TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"{source} cannot be read: {' '.join(str(error).split())}") from None


def env_in_card(text: str, source: str) -> str | None:
    front = re.match(r"---\s*\n(.*?)\n---", text, re.DOTALL)
    match read_tagged_yaml(front[1], source) if front else None:
        case {"model-index": [{"results": [{"dataset": {"name": str(env_id)}}, *_]}, *_]}:
            return env_id
    return None


def with_current_paths(wrappers: Any) -> Any:
    """Rename the wrappers in a config from the time when RL Zoo's package was called ``utils``."""
    if isinstance(wrappers, list):
        return list(map(with_current_paths, wrappers))
    if isinstance(wrappers, dict):
        return {with_current_paths(path): arguments for path, arguments in wrappers.items()}
    module, _, name = str(wrappers).rpartition(".")
    with suppress(ImportError):
        if module != "utils.wrappers" or find_spec(module):  # The caller may have a module of that name.
            return wrappers
    return f"{'sb3_contrib.common' if name == 'TimeFeatureWrapper' else 'rl_zoo3'}.wrappers.{name}"


class _Placeholder:
    """Takes the place of any class or function in a pickle, and keeps nothing."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass

    @classmethod
    def _generator_ctor(cls, *arguments: Any) -> "_Placeholder":
        """gym pickled its random generators as a call to this method."""
        return cls()


class _StatisticsUnpickler(pickle.Unpickler):
    """Skips the retired ``gym``, whose spaces were saved beside the statistics, and the spaces' random generators."""

    def find_class(self, module: str, name: str) -> Any:
        return _Placeholder if f"{module}.".startswith(("gym.", "numpy.random.")) else super().find_class(module, name)


def read_normalizer(path: Path, source: str) -> VecNormalize:
    """Unpickle a ``VecNormalize``. This can run any code, so the repo must be trusted."""
    with path.open("rb") as stream:
        normalizer = _StatisticsUnpickler(stream).load()
    if isinstance(normalizer, VecNormalize):
        # Until it wraps an env, reading an attribute that it lacks recurses for ever.
        state = vars(normalizer)
        for name, parameter in inspect.signature(VecNormalize).parameters.items():
            state.setdefault(name, parameter.default)
        if "ret_rms" in state and ("obs_rms" in state or not normalizer.norm_obs):
            return normalizer
    raise UsageError(f"{source} holds no statistics of a VecNormalize.")
