"""Hypothesis strategies for the data that a config can hold."""

from hypothesis import strategies as st

TRICKY = ["None", "yes", "Off", "null", "~", "3e-4", "1_000", "0x1F", "2024-01-01", "<<", "=", "a: b", "# c", " d", ""]
TEXTS = st.sampled_from(TRICKY) | st.text(max_size=8)


def nested(scalars):
    return st.recursive(
        scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3), max_leaves=10
    )
