"""Agents on the Hugging Face Hub. The names in ``__all__`` are public; the modules are private."""

from typing import TYPE_CHECKING

from sb3_ext._errors import HubError
from sb3_ext._lazy import lazy_names

if TYPE_CHECKING:
    from sb3_ext.hub.pulling import pull
    from sb3_ext.hub.pushing import push

__all__ = ["HubError", "pull", "push"]

if not TYPE_CHECKING:
    __getattr__, __dir__ = lazy_names(globals(), {"pulling": ["pull"], "pushing": ["push"]})
