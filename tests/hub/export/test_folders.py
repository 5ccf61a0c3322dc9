"""Writing a bundle to a folder."""

from pathlib import Path

import pytest

from sb3_ext import Agent, UsageError, hub
from tests.support.algorithms import assert_identical, weights
from tests.support.hub import REPO, actions_of, files_in, push, small_run, untrained

pytestmark = pytest.mark.usefixtures("server", "_no_curves")


def test_a_dry_run_is_a_bundle_that_opens(server):
    assert push(small_run(), dry_run="new/bundle") == str(Path("new/bundle"))
    assert not server.requests
    assert actions_of(Agent.load("new/bundle")) == actions_of(Agent.load("run"))
    push("run")
    assert server.repos[REPO].files().keys() == files_in("new/bundle").keys() | {".gitattributes"}


def test_an_empty_folder_is_filled_where_nothing_can_be_renamed_onto_one(monkeypatch):
    rename = Path.rename

    def as_on_windows(path, target):
        if Path(target).exists():
            raise FileExistsError(target)
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", as_on_windows)
    push(model := untrained())
    for folder, write in {"a": lambda: push(model, dry_run="a"), "b": lambda: hub.pull(REPO, out="b")}.items():
        Path(folder).mkdir()
        write()
        assert_identical(weights(Agent.load(folder).model), weights(model))
    assert sorted(path.name for path in Path().iterdir()) == ["a", "b"]


@pytest.mark.quick
def test_a_folder_is_replaced_only_if_nothing_would_be_lost():
    push(untrained(), dry_run="bundle")
    push(model := untrained(1), dry_run="bundle")
    assert_identical(weights(Agent.load("bundle").model), weights(model))
    with pytest.raises(UsageError, match="is a bundle"):
        push("bundle")
    push(Agent.load("bundle"))
    with pytest.raises(UsageError, match="not an untouched pull"):
        hub.pull(REPO, out="bundle")

    hub.pull(REPO, out="pulled")
    hub.pull(REPO, out="pulled")
    for name in ("config.yml", "notes.txt"):
        hub.pull(REPO, out=name)
        Path(name, name).write_text("Mine")
        with pytest.raises(UsageError, match="not an untouched pull"):
            hub.pull(REPO, out=name)
