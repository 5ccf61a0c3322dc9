"""Tuning and sweeps on Optuna studies. The names in ``__all__`` are public; the modules are private."""

from typing import TYPE_CHECKING

from sb3_ext._lazy import lazy_names

if TYPE_CHECKING:
    from sb3_ext.tuning.errors import TrialsFailedError
    from sb3_ext.tuning.reports.writer import report
    from sb3_ext.tuning.search.ask_tell import run_trial
    from sb3_ext.tuning.search.best import Best, best_trial
    from sb3_ext.tuning.search.tuner import tune
    from sb3_ext.tuning.space.space_files import search_space
    from sb3_ext.tuning.sweeps.runner import sweep

__all__ = ["Best", "TrialsFailedError", "best_trial", "report", "run_trial", "search_space", "sweep", "tune"]

if not TYPE_CHECKING:
    __getattr__, __dir__ = lazy_names(
        globals(),
        {
            "search.ask_tell": ["run_trial"],
            "search.best": ["Best", "best_trial"],
            "errors": ["TrialsFailedError"],
            "reports.writer": ["report"],
            "space.space_files": ["search_space"],
            "sweeps.runner": ["sweep"],
            "search.tuner": ["tune"],
        },
    )
