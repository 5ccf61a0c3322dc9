"""Folder names made from a user's text."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sb3_ext.tuning.paths import folder_name

pytestmark = pytest.mark.quick


@given(st.text(min_size=1), st.text(min_size=1))
def test_folder_names_are_safe_and_keep_texts_apart(one, other):
    assert re.fullmatch(r"[\w=,+-][\w=,+.-]{0,90}", folder_name(one), re.ASCII)
    assert (folder_name(one) == folder_name(other)) == (one == other)
