"""The rules of docs/architecture.md that import-linter cannot check."""

import re

import pytest

import sb3_ext
from tests.support import ROOT
from tests.support.algorithms import EVERY_CLASS

pytestmark = pytest.mark.quick
PACKAGES = sorted(path.parent.name for path in ROOT.glob("sb3_ext/*/__init__.py"))


@pytest.mark.parametrize("subject", EVERY_CLASS, ids=str)
def test_a_class_has_at_most_five_bases_of_ours(subject):
    assert sum(base.__module__.startswith("sb3_ext.") for base in subject.cls.__mro__[1:]) <= 5


def test_every_algorithm_is_in_the_shared_suites():
    algorithms = {name for name in sb3_ext.__all__ if hasattr(getattr(sb3_ext, name), "active_backend")}
    assert algorithms == set(map(str, EVERY_CLASS))


@pytest.mark.parametrize("package", PACKAGES)
def test_a_package_has_quick_tests_and_a_line_in_the_architecture(package):
    assert any("mark.quick" in path.read_text("utf-8") for path in ROOT.glob(f"tests/{package}/**/test_*.py"))
    assert f"`{package}`" in (ROOT / "docs/architecture.md").read_text("utf-8")


def test_the_files_that_the_architecture_names_exist():
    paths = re.findall(r"`([\w/]+/[\w/]*(?:\.\w+)?)`", (ROOT / "docs/architecture.md").read_text("utf-8"))
    assert paths
    assert not [path for path in paths if not ((ROOT / path).exists() or (ROOT / "sb3_ext" / path).exists())]
