"""RL Zoo's Python expressions are parsed and never run."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sb3_ext.config.expressions import parse_expression
from tests.support.config_data import TEXTS, nested


@given(nested(st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXTS))
def test_an_expression_of_literals_means_what_it_does_in_python(data):
    assert parse_expression(repr(data)) == data


@pytest.mark.quick
def test_an_expression_holds_dicts_tuples_arithmetic_and_the_names_of_classes():
    text = " dict(activation_fn=nn.ReLU,\n  optimizer_kwargs={'betas': (0.9, 1 - 1/4)}, )"
    assert parse_expression(text) == {"activation_fn": "nn.ReLU", "optimizer_kwargs": {"betas": [0.9, 0.75]}}


@pytest.mark.quick
@pytest.mark.parametrize(
    "text",
    [
        "open('made', 'w')",
        "dict(activation_fn=open('made', 'w').close)",
        "dict(net_arch=widths)",
        "dict(**other)",
        "dict(a=1, a=2)",
        "[x for x in ()]",
        "9**9**9",
        "[0] * 99999999999",
        "1/0",
        "dict(",
        "[" * 150 + "]" * 150,
        "-" * 3000 + "1",
        "[" + "1," * 9999 + "]",
    ],
    ids=lambda text: text[:30],
)
def test_nothing_in_an_expression_is_run(text, tmp_path):
    with pytest.raises(ValueError, match=r"\w"):
        parse_expression(text)
    assert not list(tmp_path.iterdir())
