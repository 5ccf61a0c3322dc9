"""What each release made public is still there. Additions pass; a removal, a rename or another default fails."""

import json

import pytest

from tests.support import ROOT
from tests.support.releases import interface
from tests.support.releases.interface import REQUIRED

pytestmark = pytest.mark.quick

RECORDS = {path.parent.name: json.loads(path.read_text()) for path in ROOT.glob("tests/stored/*/interface.json")}


def each_of(section):
    cases = [
        pytest.param(name, recorded, id=f"{release}-{name}")
        for release, record in sorted(RECORDS.items())
        for name, recorded in record[section].items()
    ]
    return pytest.mark.parametrize(("name", "recorded"), cases)


def broken_calls(then, now, keywords=()):
    """How a call that suited the parameters ``then`` could fail or change. ``keywords`` are checked elsewhere."""
    old, new = ({name: text.split(" ", 1) for name, text in each.items()} for each in (then, now))
    problems, kinds = [], [kind for kind, _ in new.values()]
    for place, (name, (kind, default)) in enumerate(old.items()):
        if kind.startswith("VAR_"):
            if kind not in kinds and not (keywords and kind == "VAR_KEYWORD"):
                problems.append(f"*{name} is gone")
        elif name not in new:
            if not (kind == "KEYWORD_ONLY" and name in keywords):
                problems.append(f"{name} is gone")
        elif new[name][0] not in (kind, "POSITIONAL_OR_KEYWORD"):
            problems.append(f"{name} has become {new[name][0]}")
        elif kind != "KEYWORD_ONLY" and list(new).index(name) != place:
            problems.append(f"{name} has moved")
        elif default not in (REQUIRED, new[name][1]):
            problems.append(f"the default of {name} was {default} and is {new[name][1]}")
    added = (name for name, (kind, default) in new.items() if default == REQUIRED and not kind.startswith("VAR_"))
    return problems + [f"{name} is new and required" for name in added if name not in old]


@pytest.mark.parametrize(
    ("function", "is_compatible"),
    [
        (lambda a, b=1, new=0, *, c=2, newer=0: None, True),
        (lambda a=0, b=1, c=2: None, True),
        (lambda a, b=1: None, False),
        (lambda a, renamed=1, *, c=2: None, False),
        (lambda a, new=0, b=1, *, c=2: None, False),
        (lambda a, *, b=1, c=2: None, False),
        (lambda a, b=1, *, c=3: None, False),
        (lambda a, b, *, c=2: None, False),
        (lambda a, b=1, *, c=2, new: None, False),
    ],
)
def test_only_additions_count_as_compatible(function, is_compatible):
    then = interface.parameters(lambda a, b=1, *, c=2: None)
    assert (not broken_calls(then, interface.parameters(function))) == is_compatible


def test_public_names_stay():
    assert RECORDS
    assert {name for record in RECORDS.values() for name in record["names"]} <= interface.public_objects().keys()


@each_of("functions")
def test_a_function_takes_the_same_calls(name, recorded):
    assert not broken_calls(recorded, interface.parameters(interface.public_objects()[name]))


@each_of("classes")
def test_a_class_keeps_its_bases_and_members(name, recorded):
    cls = interface.public_objects()[name]
    keywords = {key for record in RECORDS.values() for key in record["algorithms"].get(name, {}).get("keywords", ())}
    assert set(recorded["bases"]) <= set(interface.bases(cls))
    if "constructor" in recorded:
        assert not broken_calls(recorded["constructor"], interface.parameters(cls), keywords)
    if "fields" in recorded:
        assert interface.fields(cls)[: len(recorded["fields"])] == recorded["fields"]
    for method, (kind, parameters) in recorded["methods"].items():
        assert interface.method_kind(cls, method) == kind, method
        assert not broken_calls(parameters, interface.parameters(getattr(cls, method))), method
    for attribute in recorded["properties"]:
        # A model's property may become a plain attribute.
        holder = cls if hasattr(cls, attribute) or not keywords else interface.built(cls)
        assert not callable(getattr(holder, attribute)), attribute


@each_of("algorithms")
def test_an_algorithm_keeps_its_keywords_and_their_defaults(name, recorded):
    cls, keywords = interface.public_objects()[name], recorded["keywords"]
    assert interface.defaults(cls, keywords) == keywords
    model = interface.unbuilt(cls)
    interface.unbuilt(cls, **{key: interface.option(model, key) for key in keywords})
    assert recorded["policy aliases"].items() <= interface.aliases(cls).items()


@pytest.fixture(scope="module")
def commands():
    return interface.commands()


@each_of("commands")
def test_a_command_takes_the_same_lines(commands, name, recorded):
    command = commands[name]
    assert list(command["arguments"])[: len(recorded["arguments"])] == list(recorded["arguments"])
    for group in ("arguments", "flags"):
        for key, then in recorded[group].items():
            now = command[group][key]
            assert (now | {"default": REQUIRED} if then["default"] == REQUIRED else now) == then, key
        assert {key for key, now in command[group].items() if now["default"] == REQUIRED} <= recorded[group].keys()
