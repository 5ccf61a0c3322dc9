"""Reading YAML into plain data, with the line of each value for error messages, and writing it back."""

import io
import re
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.representer import SafeRepresenter

from sb3_ext._errors import UsageError

MAX_BYTES, MAX_DEPTH, MAX_VALUES = 128 * 1024, 20, 50_000
TOO_LARGE = "the number is too large, since the limit is 1e308"

Keys: TypeAlias = tuple[Any, ...]

_TAG = "tag:yaml.org,2002:"
# These two tags are in the config.yml that RL Zoo saves. Neither is constructed as PyYAML would construct it.
_ORDERED_DICT, _NAME = "python/object/apply:collections.OrderedDict", "python/name:"
_TOO_DEEP = f"values are nested more than {MAX_DEPTH} deep."
# People write Python's None, and RL Zoo reads its files as YAML 1.1, which has more booleans than 1.2.
_KEYWORDS: dict[str, bool | None] = {"None": None}
_KEYWORDS |= {
    spell(word): word in ("yes", "on") for word in ("yes", "no", "on", "off") for spell in (str, str.title, str.upper)
}


@dataclass
class Document:
    data: Any
    source: str
    places: dict[Keys, str] = field(default_factory=dict)
    folder: Path = Path()
    """What the paths of arrays are relative to."""

    def place(self, *keys: Any) -> str:
        """Say where the value under these keys was written, or failing that, where its nearest parent was."""
        known = (self.places.get(keys[:length]) for length in range(len(keys), -1, -1))
        return next(filter(None, known), self.source)

    def error(self, keys: Keys, message: str) -> UsageError:
        return UsageError(f"{self.place(*keys)}: {message}")

    def under(self, key: Any) -> "Document":
        places = {keys[1:]: place for keys, place in self.places.items() if keys[:1] == (key,)}
        return Document(self.data[key], self.source, places, self.folder)


def is_too_large(value: Any) -> bool:
    """Whether this is an integer that no float can hold. Arithmetic on one overflows, and Python may not print it."""
    return isinstance(value, int) and abs(value) > sys.float_info.max


def read_document(path: Path) -> Document:
    try:
        with path.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    return replace(parse_document(content, str(path)), folder=path.parent)


def parse_document(content: bytes | str, source: str) -> Document:
    """Parse text, or bytes in UTF-8 or UTF-16. The byte order mark is optional for UTF-8."""
    if len(content) > MAX_BYTES:
        raise UsageError(f"{source} is larger than {MAX_BYTES // 1024} KiB, the most that a config may be.")
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth, yaml.composer.warn_double_anchors = MAX_DEPTH, False
    try:
        root = yaml.compose(io.BytesIO(content) if isinstance(content, bytes) else content)
    except MaxDepthExceededError as error:
        raise UsageError(f"{_place(source, error.problem_mark)}: {_TOO_DEEP}") from None
    except MarkedYAMLError as error:
        problem = " ".join(filter(None, (error.context, error.problem)))
        advice = " Indent with spaces, not tabs." if "'\\t'" in problem else ""
        if "flow" in problem and "dict(" in str(content):
            advice = " Put an expression with dict(...) in quotes."
        raise UsageError(f"{_place(source, error.problem_mark)}: this is not YAML: {problem}.{advice}") from None
    except (YAMLError, AssertionError) as error:
        problem = str(error).partition("\n")[0]
        raise UsageError(f"{source} is not YAML in UTF-8 or UTF-16: {problem}.") from None
    reader = _Reader(source, yaml)
    return Document(None if root is None else reader.value(root, ()), source, reader.places)


def _place(source: str, mark: Any) -> str:
    return f"{source}, line {mark.line + 1}"


class _Reader:
    """Turns nodes into data. Each use of an alias is counted and copied, so that changing one leaves the others."""

    def __init__(self, source: str, yaml: YAML) -> None:
        self._source, self._constructor = source, yaml.constructor
        self._values_left, self._depth = MAX_VALUES, 0
        self.places: dict[Keys, str] = {}

    def _error(self, node: Node, message: str) -> UsageError:
        return UsageError(f"{_place(self._source, node.start_mark)}: {message}")

    def value(self, node: Node, keys: Keys) -> Any:
        self._values_left, self._depth = self._values_left - 1, self._depth + 1
        if self._values_left < 0:
            raise self._error(node, f"with its aliases expanded, the file holds more than {MAX_VALUES:,} values.")
        if self._depth > MAX_DEPTH:
            raise self._error(node, _TOO_DEEP)
        kind = str(node.tag).removeprefix(_TAG)
        if isinstance(node, ScalarNode) and kind in ("str", "timestamp", "value", "merge"):
            value = _KEYWORDS.get(node.value, node.value) if node.style is None else node.value
        elif isinstance(node, ScalarNode) and kind in ("int", "float", "bool", "null"):
            value = self._scalar(node, kind, keys)
        elif isinstance(node, ScalarNode) and kind.startswith(_NAME):
            value = kind.removeprefix(_NAME)
        elif isinstance(node, MappingNode) and kind == "map":
            value = self._mapping(node.value, keys)
        elif isinstance(node, SequenceNode) and kind == _ORDERED_DICT:
            value = self._mapping(self._ordered_pairs(node), keys)
        elif isinstance(node.value, list) and kind in ("seq", "python/tuple"):
            value = [self.value(item, (*keys, index)) for index, item in enumerate(node.value)]
        else:
            raise self._error(node, f"a config holds plain values, and cannot have the tag {kind}.")
        self._depth -= 1
        return value

    def _scalar(self, node: ScalarNode, kind: str, keys: Keys) -> Any:
        try:
            value = self._constructor.construct_object(node)
            if not is_too_large(value):
                return value
        except (ValueError, KeyError, IndexError):
            # Python refuses to convert thousands of digits.
            if not re.fullmatch(r"[-+]?[\d_]{309,}", node.value):
                raise self._error(node, f"{node.value[:40]!r} cannot be read as !!{kind}.") from None
        name = next((key for key in reversed(keys) if isinstance(key, str)), "this")
        raise self._error(node, f"{name} cannot be read: {TOO_LARGE}.")

    def _ordered_pairs(self, node: SequenceNode) -> list[Any]:
        """PyYAML writes an ``OrderedDict`` as a call with one argument, which is a list of keys with their values."""
        pairs = node.value[0].value if [each.id for each in node.value] == ["sequence"] else [node.value]
        if not all(isinstance(pair, SequenceNode) and len(pair.value) == 2 for pair in pairs):
            raise self._error(node, "an OrderedDict must hold one list, in which each item is a key and its value.")
        return [pair.value for pair in pairs]

    def _mapping(self, pairs: list[Any], keys: Keys) -> dict[Any, Any]:
        mapping: dict[Any, Any] = {}
        merges = [value for key, value in pairs if key.tag == f"{_TAG}merge"]
        for merged in (each for merge in merges for each in (merge.value[::-1] if merge.id == "sequence" else [merge])):
            if not isinstance(merged, MappingNode):
                raise self._error(merged, "only a mapping can be merged with <<.")
            mapping |= self.value(merged, keys)
        lines: dict[Any, int] = {}
        for key_node, value_node in pairs:
            if not isinstance(key_node, ScalarNode):
                raise self._error(key_node, "a key must be a name.")
            key = key_node.value if key_node.tag != f"{_TAG}int" else self._scalar(key_node, "int", keys)
            if key in lines:
                raise self._error(key_node, f"{key!r} is given twice; the first is on line {lines[key]}.")
            lines[key] = key_node.start_mark.line + 1
            if key_node.tag != f"{_TAG}merge":
                self.places[(*keys, key)] = _place(self._source, key_node.start_mark)
                mapping[key] = self.value(value_node, (*keys, key))
        return mapping


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_str(self, data: Any) -> ScalarNode:
        plain = data not in _KEYWORDS and re.fullmatch(r"[A-Za-z_][\w./:-]*", data, re.ASCII)
        return self.represent_scalar(f"{_TAG}str", data, style=None if plain else '"')


_Representer.add_representer(str, _Representer.represent_str)


def to_yaml(data: Any) -> str:
    """Return text that ``parse_document`` reads as the same data."""
    yaml, stream = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer, yaml.default_flow_style, yaml.width = _Representer, False, 1 << 20
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.dump(data, stream)
    return stream.getvalue()
