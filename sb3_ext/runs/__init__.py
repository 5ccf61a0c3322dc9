"""What the ``sb3-ext`` commands do, as functions. The names in ``__all__`` are public; the modules are private."""

from typing import TYPE_CHECKING

from sb3_ext._lazy import lazy_names

if TYPE_CHECKING:
    from sb3_ext.config.catalogue import list_configs
    from sb3_ext.runs.checking import check_config
    from sb3_ext.runs.demonstrations import record_demonstrations
    from sb3_ext.runs.launching import resume, train
    from sb3_ext.runs.playing import enjoy, evaluate, record_video
    from sb3_ext.runs.plots import plot
    from sb3_ext.runs.score import Score

__all__ = [
    "Score",
    "check_config",
    "enjoy",
    "evaluate",
    "list_configs",
    "plot",
    "record_demonstrations",
    "record_video",
    "resume",
    "train",
]

if not TYPE_CHECKING:
    __getattr__, __dir__ = lazy_names(
        globals(),
        {
            ".config.catalogue": ["list_configs"],
            "checking": ["check_config"],
            "demonstrations": ["record_demonstrations"],
            "launching": ["resume", "train"],
            "playing": ["enjoy", "evaluate", "record_video"],
            "plots": ["plot"],
            "score": ["Score"],
        },
    )
