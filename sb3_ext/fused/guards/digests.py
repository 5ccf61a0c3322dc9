"""Digests of the torch code that a fused engine mirrors, so that an engine never runs a loss that has been changed.

``digests.json`` records them as they were when the two backends last agreed, and ``make digests`` renews it. They are
taken from the live functions, and follow the globals and the methods of ``self`` that those use. A method of any other
object must be listed by the engine, and a test finds those that are missing. Comments, docstrings, annotations, layout,
line ends and the version of Python do not affect a digest.
"""

import ast
import dis
import hashlib
import inspect
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from importlib import import_module
from importlib.resources import files
from types import CodeType, ModuleType
from typing import Any, TypeAlias

from sb3_ext._patches import is_foreign
from sb3_ext.fused.errors import Unsupported

RECORD = files(__package__) / "digests.json"

_Name: TypeAlias = tuple[Any, str]
"""A module or a class, and a name in it."""

# Both backends call these methods, so a change to one needs no change to an engine.
_SHARED_METHODS = {"_fused_engine", "_entropy_target", "_learns_temperature", "_explores_at_random", "_random_actions"}
_RESTORE = "restore the package's source"
_IGNORED_FIELDS = {"annotation", "returns", "type_comment", "kind", "ctx"}


@cache
def recorded() -> dict[str, str]:
    return dict(json.loads(RECORD.read_bytes()))


def require_unchanged(model: Any, algorithm: type, digests: dict[str, str]) -> None:
    """Raise ``Unsupported`` unless the model runs the recorded code. ``digests`` are those of its ``algorithm``."""
    _require_no_override(model, algorithm, digests)
    for part in (model._rnd, model._masks, model._offsets):
        for base in type(part).__mro__:
            _require_no_override(part, base, digests)
    for key, digest in digests.items():
        if digest != recorded().get(key, ""):
            raise Unsupported(f"sb3_ext.{key} differs from the code that the fused engine was tested against", _RESTORE)


def _require_no_override(owner: Any, base: type, digests: dict[str, str]) -> None:
    prefix = _label(base, "")
    for name in (key.removeprefix(prefix) for key in digests if key.startswith(prefix) and recorded().get(key)):
        method = inspect.getattr_static(type(owner), name, None)
        is_shadowed = callable(method) and name in vars(owner)
        if is_shadowed or is_foreign(method) or method is not inspect.getattr_static(base, name, None):
            raise Unsupported(f"{type(owner).__name__}.{name} is overridden", "remove the override")


def compute(algorithm: type, methods: Iterable[str], code: Iterable[str], classes: Iterable[type]) -> dict[str, str]:
    """Return a digest for each of these and for each name that they reach. It is empty for what is not ours.

    :param code: names of the form ``"module:name"`` or ``"module:Class.method"``, within this package
    """
    names: list[_Name] = [(algorithm, method) for method in methods]
    for path in code:
        module_name, _, name = path.partition(":")
        module, (owner, _, name) = import_module(f"sb3_ext.{module_name}"), name.rpartition(".")
        names.append((getattr(module, owner) if owner else module, name))
    names += [member for cls in classes for member in _methods_of(cls)]

    digests: dict[str, str] = {}
    for holder, name in names:  # The list grows as further names are reached.
        if (key := _label(holder, name)) not in digests and name not in _SHARED_METHODS:
            # A method may call `super()`, so its definitions in all bases count.
            values = [vars(base)[name] for base in getattr(holder, "__mro__", [holder]) if name in vars(base)]
            text = "".join(_describe(value, holder, names) for value in values)
            digests[key] = text and hashlib.sha256(text.encode()).hexdigest()[:16]
    return digests


def _label(holder: Any, name: str) -> str:
    path = f"{holder.__module__}.{holder.__name__}" if isinstance(holder, type) else holder.__name__
    return f"{path.removeprefix('sb3_ext.')}.{name}"


def _is_ours(module_name: str) -> bool:
    return module_name.startswith("sb3_ext.")


def _methods_of(cls: type) -> list[_Name]:
    members = (member for base in cls.__mro__ if _is_ours(base.__module__) for member in vars(base).items())
    names = (name for name, value in members if inspect.isroutine(value) or isinstance(value, property))
    return [(cls, name) for name in names if not name.startswith("__annotate")]  # Python 3.14 generates that one.


def _describe(value: Any, holder: Any, reached: list[_Name]) -> str:
    """Return text that changes whenever the value's behaviour may, and add the names that it uses to ``reached``."""
    if isinstance(value, int | float | str | tuple | list | dict):
        return json.dumps(value, skipkeys=True, default=lambda _: None)
    if isinstance(value, type):
        reached += _methods_of(value)
        return value.__name__ if _is_ours(value.__module__) else ""
    layers = list(_unwrap(value.fget if isinstance(value, property) else value))
    modules = [getattr(layer, "__globals__", {}).get("__name__", type(layer).__name__) for layer in layers]
    if not any(map(_is_ours, modules)):
        return ""
    text = ""
    for layer, module in zip(layers, modules, strict=True):
        if _is_ours(module):
            syntax, references = _parse(layer.__code__, module)
            text += f"{syntax}{layer.__defaults__}{layer.__kwdefaults__}"
            reached += _resolve(references, import_module(module), holder)
        else:
            text += module.partition(".")[0]  # It is a decorator, or a user's function in front of ours.
    return text


def _unwrap(function: Any) -> Iterator[Any]:
    while function is not None:
        yield function
        function = getattr(function, "__wrapped__", None)


def _resolve(references: Iterable[tuple[str, str]], module: ModuleType, holder: Any) -> Iterator[_Name]:
    for name, attribute in references:
        if name in ("self", "cls", "super"):
            yield holder, attribute
        elif not isinstance(value := vars(module).get(name), ModuleType):
            yield module, name
        elif _is_ours(value.__name__):
            yield value, attribute


@cache
def _parse(code: CodeType, module: str) -> tuple[str, list[tuple[str, str]]]:
    """Return a function's syntax as text, and each name that it uses with the attribute that it takes, if any."""
    # The file may have been edited since it was imported, so its text counts only if it compiles to the live code.
    with suppress(OSError, SyntaxError):
        for compiled, node in _functions(inspect.getsource(import_module(module))):
            if compiled.co_name == code.co_name and (compiled == code or _bytecode(compiled) == _bytecode(code)):
                references: list[tuple[str, str]] = []
                return json.dumps(_canonical(node, references), sort_keys=True), list(dict.fromkeys(references))
    raise Unsupported(f"the source of {module}.{code.co_name} is missing, or is not the code that is running", _RESTORE)


@lru_cache(maxsize=32)
def _functions(source: str) -> list[tuple[CodeType, ast.AST]]:
    tree = ast.parse(source)
    found = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    nodes = {(min([node.lineno, *(each.lineno for each in node.decorator_list)]), node.name): node for node in found}
    codes = [compile(tree, "<source>", "exec")]
    for code in codes:  # The list grows by the classes and functions within each.
        codes += (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [(code, node) for code in codes if (node := nodes.get((code.co_firstlineno, code.co_name)))]


def _bytecode(code: CodeType) -> list[Any]:
    """Return what a function runs, without its line numbers and its docstring."""
    steps = ((each.opname, each.argval) for each in dis.get_instructions(code))
    return [code.co_varnames, *((name, _bytecode(arg) if isinstance(arg, CodeType) else arg) for name, arg in steps)]


def _canonical(node: Any, references: list[tuple[str, str]]) -> Any:
    """Return the tree as plain data. Unlike ``ast.dump``, this leaves out what differs between versions of Python."""
    match node:
        case ast.Name(name):
            references.append((name, ""))
        case ast.Attribute(ast.Name(name) | ast.Call(ast.Name("super" as name)), attribute):
            references.append((name, attribute))
        case ast.Call(ast.Name("isinstance"), [subject, classes]):  # This runs none of those classes' methods.
            return ["isinstance", _canonical(subject, references), _canonical(classes, [])]
        case ast.JoinedStr(parts):  # Some versions put empty constants between an f-string's parts.
            return [_canonical(part, references) for part in parts if getattr(part, "value", None) != ""]
        case list():
            return [_canonical(each, references) for each in node if not _does_nothing(each)]
    if not isinstance(node, ast.AST):
        return ascii(node)
    fields = (each for each in ast.iter_fields(node) if each[0] not in _IGNORED_FIELDS and each[1] not in (None, []))
    return [type(node).__name__, {name: _canonical(value, references) for name, value in fields}]


def _does_nothing(node: Any) -> bool:
    """Return whether this is a docstring, or the ``pass`` that Python 3.14 puts in its place under ``-OO``."""
    return isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))
