"""The CSV logs of a run."""

from pathlib import Path

import pytest

from sb3_ext.runs.tables import Table, read_rows


@pytest.mark.quick
def test_a_table_takes_new_columns_and_is_cut_back_past_an_unfinished_line():
    table = Table(path := Path("table.csv"), 0)
    table.add(1, {"a": 0.1})
    table.add(2, {"b": 'text, "quoted"\nand long'})
    table.add(3, {"a": 3})
    table.close()
    path.write_bytes(path.read_bytes() + b"2,0.")
    Table(path, 2).close()
    assert read_rows(path) == [
        {"timesteps": "1", "a": "0.1", "b": ""},
        {"timesteps": "2", "a": "", "b": 'text, "quoted"\nand long'},
    ]
