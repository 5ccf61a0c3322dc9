"""The plot of a study's history and its parameters' importances."""

import pytest
from optuna.trial import TrialState

from sb3_ext.tuning.search import plots
from tests.support.studies import sample_history

pytestmark = pytest.mark.quick


def test_importances_find_the_parameter_that_matters():
    _, history = sample_history(30)
    shares = plots.importances(history, ["a", "b"])
    assert shares["a"] > shares["b"]
    assert plots.importances(history[:2], ["a", "b"]) == {}


def test_the_picture_shows_pruned_and_diverged_trials_and_importances_count_them():
    _, history = sample_history(30)
    for trial in history[:20] + history[28:]:
        trial.state = TrialState.PRUNED
    history[0].values, history[0].user_attrs["diverged"] = None, "a NaN"
    left, right = plots.draw("$title$", history, ["a", "b"]).axes
    lines = {line.get_label(): line for line in left.lines}
    assert [len(lines[label].get_xdata()) for label in ("Complete", "Pruned", "Diverged")] == [8, 21, 1]
    assert list(lines["Best so far"].get_xydata()[-1]) == [29, 0]
    assert [label.get_text() for label in right.get_yticklabels()] == ["a", "b"]
