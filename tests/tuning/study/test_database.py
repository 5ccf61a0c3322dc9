"""Hiding a storage's password, and retrying through an outage."""

import time
from contextlib import closing
from unittest.mock import Mock
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy.exc import OperationalError

from sb3_ext import UsageError
from sb3_ext._errors import raised_in_libraries
from sb3_ext.tuning.study.database import Database, without_password
from tests.support.studies import STORAGE

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("form", ["postgres://me:{}@host/db", "postgresql://host:5432/db?password={}"])
@given(st.text("@?/:#%=\\ aé", min_size=1, max_size=4), st.sampled_from([str, quote]))
def test_no_spelling_of_a_password_is_shown(form, middle, spell):
    try:
        shown = without_password(form.format(spell(f"s3cr3t{middle}s3cr3t")))
    except UsageError as error:
        shown = str(error)
    assert "s3cr3t" not in shown


OUTAGE = OperationalError(None, None, OSError("the server is away"))


@pytest.fixture
def database():
    with closing(Database(STORAGE, create=True)) as opened:
        yield opened


def test_retries_back_off_and_warn_once(database, monkeypatch, caplog):
    monkeypatch.setattr(time, "sleep", (pauses := []).append)
    assert database.with_retries(Mock(side_effect=[OUTAGE] * 8 + ["result"])) == "result"
    assert pauses == [0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 5, 5]
    assert caplog.messages == [f"{STORAGE} does not answer (the server is away). Trying again for 600 seconds."]
    assert database.had_recent_outage


@pytest.mark.parametrize(("cause", "raised"), [(OUTAGE, ConnectionError), (PermissionError(), PermissionError)])
def test_errors_leave_the_retries_in_a_form_that_the_command_line_reports_without_a_traceback(database, cause, raised):
    with pytest.raises(raised) as caught:
        database.with_retries(Mock(side_effect=cause), seconds=0)
    assert raised_in_libraries(caught.value.with_traceback(caught.tb.tb_next))  # Leave out this test's own frame.
