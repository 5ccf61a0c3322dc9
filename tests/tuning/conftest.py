import pytest

from tests.support.studies import unpause, write_files


@pytest.fixture(autouse=True)
def _study_files(_seeded_and_in_a_scratch_folder, monkeypatch):
    monkeypatch.delenv("OPTUNA_STORAGE", raising=False)
    write_files()
    yield
    unpause()  # A test that fails must not leave its workers paused.
