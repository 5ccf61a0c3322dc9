"""Reading the YAML files and cards that RL Zoo and huggingface_sb3 write."""

import re
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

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
