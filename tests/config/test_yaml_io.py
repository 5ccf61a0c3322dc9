"""Reading and writing YAML."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sb3_ext import UsageError
from sb3_ext.config.yaml_io import MAX_BYTES, parse_document, to_yaml
from tests.support.config_data import TEXTS, nested

SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXTS


def read(content):
    return parse_document(content, "file.yml").data


@given(nested(SCALARS))
def test_what_is_written_is_read_back(data):
    assert repr(read(to_yaml(data).encode())) == repr(data)


@given(st.binary(max_size=30) | st.text("ab:-[]{}&*!<,'\"\n \t#%?|>01.e", max_size=30))
def test_any_content_is_read_or_refused_by_name(content):
    try:
        data = read(content)
    except UsageError as error:
        assert str(error).startswith("file.yml")  # noqa: PT017
    else:
        assert repr(read(to_yaml(data))) == repr(data)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("3e-4", 3e-4),
        ("1e6", 1e6),
        ("1_000_000", 10**6),
        (".5", 0.5),
        ("!!float 1e5", 1e5),
        (".inf", math.inf),
        ("None", None),
        ("True", True),
        ("no", False),
        ("'None'", "None"),
        ('"no"', "no"),
        ("2024-01-01", "2024-01-01"),
        ("!!python/tuple [1, episode]", [1, "episode"]),
    ],
)
def test_values_as_people_type_them(text, value):
    assert repr(read(f"key: {text}")["key"]) == repr(value)


@pytest.mark.quick
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_files_as_editors_save_them(encoding, newline):
    text = "Env-v0:\n  # é\n  note: naïve  \n  gamma: 0.9".replace("\n", newline)
    document = parse_document(text.encode(encoding), "file.yml")
    assert document.data == {"Env-v0": {"note": "naïve", "gamma": 0.9}}
    assert document.place("Env-v0", "gamma") == "file.yml, line 4"


@pytest.mark.quick
def test_merges_follow_yaml_and_keep_their_lines():
    text = "a: &a\n  x: 1\n  y: [1]\nb: &b\n  x: 2\n  z: 2\nc:\n  z: 3\n  <<: [*a, *b]\n"
    document = parse_document(text, "file.yml")
    assert document.data["c"] == {"x": 1, "y": [1], "z": 3}
    assert document.data["c"]["y"] is not document.data["a"]["y"]
    assert [document.place("c", key) for key in "xz"] == ["file.yml, line 2", "file.yml, line 8"]


# Each alias expands to nine of the one before it, as in the "billion laughs" file.
LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12))
MERGED_LAUGHS = "a0: &a0 {x: 1}\n" + "".join(f"a{n}: &a{n} {{<<: [{f'*a{n - 1}, ' * 9}]}}\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a: 1\nb: 2\na: 3", "line 3: 'a' is given twice; the first is on line 1"),
        ("a:\n\tb: 1", "line 2: .*spaces, not tabs"),
        ("a: [1, 2\nb: 3", "line 2: this is not YAML"),
        ("a: 1\n---\nb: 2", "line 2: .*single document"),
        ("a: *nowhere", "line 1: .*nowhere"),
        ("a: !!python/object/apply:builtins.print [hello]", "line 1: .*cannot have the tag"),
        ("!!python/object/apply:collections.OrderedDict [[[a, 1, 2]]]", "line 1: an OrderedDict must hold"),
        ("!!python/object/apply:collections.OrderedDict [[[a, 1], [a, 2]]]", "'a' is given twice"),
        (
            "!!python/object/apply:collections.OrderedDict [[[a, !!python/object/apply:print []]]]",
            "cannot have the tag",
        ),
        ("a: [dict(pi=[8], vf=[8])]", "line 1: .*in quotes"),
        ("a: !!float much", "line 1: 'much' cannot be read"),
        (b"a: caf\xe9", "UTF-8"),
        ("#" * (MAX_BYTES + 1), "larger than 128 KiB"),
        ("[" * 50_000, "nested more than 20 deep"),
        ("a: &a [*a]", "nested more than 20 deep"),
        ("a: &a {<<: *a}", "nested more than 20 deep"),
        (LAUGHS, "more than 50,000 values"),
        (MERGED_LAUGHS, "more than 50,000 values"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_file_is_refused_with_its_place(content, message):
    with pytest.raises(UsageError, match=f"^file.yml.*{message}"):
        read(content)
