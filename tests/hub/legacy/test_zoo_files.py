"""Reading the files of RL Zoo."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sb3_ext import UsageError
from sb3_ext.hub.legacy.zoo_files import read_tagged_yaml


@pytest.mark.quick
@given(
    st.lists(
        st.sampled_from(
            ["a: ", "- ", "\n", "  ", "[", "]", "&x ", "*x ", "!!python/name:a.b ''", "!!int ", "1", "!x.OrderedDict "]
        )
    )
)
def test_any_tagged_yaml_gives_data_or_a_message(pieces):
    try:
        outcome = read_tagged_yaml("".join(pieces), "It")
    except UsageError as error:
        outcome = str(error)
    assert isinstance(outcome, dict) or outcome.startswith("It cannot be read")
