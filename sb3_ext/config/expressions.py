"""Parsing the Python in RL Zoo's files, such as ``dict(activation_fn=nn.ReLU)``, without running any of it."""

import ast
import operator
import warnings
from collections.abc import Callable
from typing import Any

from sb3_ext.config.yaml_io import MAX_DEPTH, TOO_LARGE, is_too_large

_MAX_CHARACTERS = 4000
_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}


def names_a_class(key: Any) -> bool:
    """Whether the text under this key is the name of a class."""
    return isinstance(key, str) and key.endswith(("_class", "_fn"))


def parse_expression(text: str) -> Any:
    """Return plain data, with tuples as lists and classes as their names. Anything else raises ``ValueError``."""
    if len(text) > _MAX_CHARACTERS:
        raise ValueError(f"an expression may have {_MAX_CHARACTERS:,} characters at most")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(text.strip(), mode="eval")
        return _evaluate(tree.body, None, 0)
    except SyntaxError as error:
        raise ValueError(error.msg) from None
    except (RecursionError, MemoryError):
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep") from None
    except ArithmeticError as error:
        raise ValueError(str(error)) from None


def _evaluate(node: ast.expr, key: Any, depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise RecursionError
    match node:
        case ast.Constant(value=None | bool() | int() | float() | str() as value):
            return _within_limit(value)
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_evaluate(item, None, depth + 1) for item in items]
        case ast.Dict(keys=keys, values=values) if all(isinstance(each, ast.Constant) for each in keys):
            return _mapping([_evaluate(each, None, depth) for each in keys if each], values, depth)
        case ast.Call(func=ast.Name(id="dict"), args=[], keywords=keywords) if all(each.arg for each in keywords):
            return _mapping([each.arg for each in keywords], [each.value for each in keywords], depth)
        case ast.UnaryOp(op=sign, operand=operand) if type(sign) in _ARITHMETIC:
            return _ARITHMETIC[type(sign)](_number(operand, depth))
        case ast.BinOp(left=left, op=operation, right=right) if type(operation) in _ARITHMETIC:
            return _within_limit(_ARITHMETIC[type(operation)](_number(left, depth), _number(right, depth)))
        case ast.Name() | ast.Attribute() if names_a_class(key) and ast.unparse(node).replace(".", "_").isidentifier():
            return ast.unparse(node)
    raise ValueError(
        f"{ast.unparse(node)[:60]} is not allowed. An expression is never run: it may hold literals, arithmetic, "
        "dict(...), and the name of a class under a key that ends in _class or _fn"
    )


def _within_limit(value: Any) -> Any:
    if is_too_large(value):
        raise ValueError(TOO_LARGE)
    return value


def _number(node: ast.expr, depth: int) -> float:
    if not isinstance(value := _evaluate(node, None, depth + 1), int | float):
        raise ValueError(f"arithmetic is for numbers, and {ast.unparse(node)[:60]} is not one")
    return value


def _mapping(keys: list[Any], values: list[ast.expr], depth: int) -> dict[Any, Any]:
    if repeated := [key for key in keys if keys.count(key) > 1]:
        raise ValueError(f"{repeated[0]!r} is given twice")
    return {key: _evaluate(value, key, depth + 1) for key, value in zip(keys, values, strict=True)}
