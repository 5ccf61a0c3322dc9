"""Reading back the arguments of an env that is not registered, from its attributes of the same names."""

import inspect
import logging
from collections.abc import Iterable
from contextlib import closing
from typing import Any

from sb3_ext._errors import UsageError
from sb3_ext.config.arrays import with_loaded_arrays
from sb3_ext.runs import user_envs
from sb3_ext.runs.live.serializing import Serializer

_ADVICE = "To give the arguments yourself, use Agent(model, env_kwargs={...}), or pass a factory as env=."

logger = logging.getLogger("sb3_ext")


def constructor_arguments(env: Any, serializer: Serializer) -> dict[str, Any]:
    """An attribute is not always its argument, so the user is told which were read, and they are tried."""
    name, parameters = type(env).__name__, dict(inspect.signature(type(env)).parameters)
    parameters.pop("render_mode", None)
    if not parameters:
        return {}
    found = _attributes(env, parameters)
    unread = [parameters[key] for key in parameters if key not in found]
    for each in unread:
        if each.default is each.empty and each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL):
            raise UsageError(f"The argument {each.name} of {name} cannot be read back from an attribute. {_ADVICE}")
    changed = {key: value for key, value in found.items() if value is not parameters[key].default}
    try:
        arguments: dict[str, Any] = serializer.serialize(changed, "env_kwargs")
    except UsageError as error:
        raise UsageError(f"{error} {_ADVICE}") from None
    with closing(user_envs.create(type(env), name, with_loaded_arrays(arguments))) as copy:
        again = _attributes(copy, changed)
        for key in arguments:
            if type(changed[key]) is tuple and type(again.get(key)) is list:
                raise UsageError(f"{name} would get its argument {key} as a list. Annotate that as a tuple. {_ADVICE}")
            if serializer.serialize({key: again.get(key)}, "env_kwargs") != {key: arguments[key]}:
                raise UsageError(f"{name} changes its argument {key} before it keeps it, so that is lost. {_ADVICE}")
    parts = [f"{', '.join(arguments)} from its attributes"] * bool(arguments)
    parts += [f"the defaults of {', '.join(each.name for each in unread)}, which it does not keep"] * bool(unread)
    if parts:
        logger.warning("%s will be made with %s. %s", name, ", and ".join(parts), _ADVICE)
    return arguments


def _attributes(env: Any, names: Iterable[str]) -> dict[str, Any]:
    attributes = vars(env)
    return {name: attributes[key] for name in names for key in (f"_{name}", name) if key in attributes}
