"""Reading the YAML files, cards and normalisation statistics that RL Zoo and huggingface_sb3 write."""

import pickle
import re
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


class _Placeholder:
    def __setstate__(self, state: Any) -> None:
        pass


class _UnpicklerWithoutGym(pickle.Unpickler):
    """Older statistics were saved beside spaces of the retired ``gym`` package."""

    def find_class(self, module: str, name: str) -> Any:
        return _Placeholder if module.startswith("gym.spaces") else super().find_class(module, name)


def read_normalizer(path: Path) -> VecNormalize:
    """Unpickle a ``VecNormalize``. This can run any code, so the repo must be trusted."""
    with path.open("rb") as stream:
        normalizer: VecNormalize = _UnpicklerWithoutGym(stream).load()
    return normalizer
