"""``make digests``: renews the fused engines' record of the torch code, if the two backends still agree."""

import json
import sys
from pkgutil import resolve_name
from unittest import mock

import pytest

from sb3_ext.fused import ENGINES
from sb3_ext.fused.guards import digests
from tests.support import ROOT


def present_digests():
    found = {}
    for algorithm, engine in ENGINES.items():
        cls = resolve_name(f"sb3_ext.algorithms.{algorithm}")
        found |= resolve_name(f"sb3_ext.fused.algorithms.{engine}").source_digests(cls)
    return {key: digest for key, digest in sorted(found.items()) if digest}


if __name__ == "__main__":
    fresh = present_digests()
    with mock.patch.object(digests, "recorded", return_value=fresh):
        status = pytest.main(["--quiet", "--exitfirst", str(ROOT / "tests/fused/test_backends_agree.py")])
    if status:
        sys.exit("The digests are left as they were: an option is missing from OPTIONS, or the backends disagree.")
    digests.RECORD.write_text(json.dumps(fresh, indent=1) + "\n", newline="\n")
