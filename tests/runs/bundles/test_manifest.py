"""Every field of a manifest is validated."""

import copy
import json
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sb3_ext import Agent, UsageError
from sb3_ext.runs.bundles.manifest import MANIFEST, MAX_MANIFEST_BYTES, WEIGHTS, parse_manifest
from tests.support.hub import as_folder, edited

pytestmark = pytest.mark.usefixtures("server", "_no_curves")


@pytest.mark.quick
@pytest.mark.usefixtures("_stranger")
@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("env", "stranger:Pendulum-v1", "the env stranger:Pendulum-v1"),
        ("env", "ale_py:stranger:Pendulum-v1", "the env ale_py:stranger"),
        ("env", "GymV26Environment-v0", "the env GymV26Environment-v0"),
        ("env", "Paying-v0", "the env Paying-v0"),
        ("env", "Absent-v0", "Absent-v0, which is not registered here"),
        ("algorithm", "stranger.Algorithm", "There is no algorithm"),
        ("schedules", {"policy_kwargs": [1, 2]}, "takes no schedule"),
        ("format", 2, "bundle format 2. Upgrade sb3-ext to open it: this version reads up to 1"),
        ("format", "1", "does not give its format"),
        ("files", {}, "does not list model.safetensors"),
        ("progress", {"timesteps": -1}, "progress.timesteps"),
        ("normalization", {"observations": [], "returns": {"mean": 0, "var": -1, "count": 1}}, "var not negative"),
    ],
)
def test_a_manifest_is_checked(bundle, refused, field, value, message):
    refused(edited(bundle, lambda manifest: manifest.update({field: value})), message)


def test_an_option_of_a_later_release_points_to_it(bundle, refused):
    later = edited(bundle, lambda manifest: manifest["versions"].update({"sb3-ext": "9.0"}), new_option=1)
    refused(later, r"no setting 'new_option'.* It was written with sb3-ext 9\.0")


@pytest.mark.quick
@pytest.mark.parametrize("name", ["../out", "/tmp/out", r"..\out", "C:out", "a/b", "..", "", "out\n"])
def test_a_path_that_leaves_the_folder_is_refused(bundle, refused, server, name):
    refused(
        edited(bundle, lambda manifest: manifest["files"].update({name: manifest["files"][WEIGHTS]})), "not a file in"
    )
    assert not server.count(WEIGHTS)


def test_a_huge_manifest_is_not_downloaded(bundle, refused, server):
    refused(bundle | {MANIFEST: b" " * (MAX_MANIFEST_BYTES + 1)}, "may have 33,554,432|larger than 32 MiB")
    assert not server.count("/resolve/")


_JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-2, 3)
    | st.sampled_from([10**30, -1e300])
    | st.floats()
    | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=3,
)


def _places(value, keys=()):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield (*keys, key)
        yield from _places(item, (*keys, key))


@settings(max_examples=250, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data(), st.booleans(), _JSON)
def test_any_change_to_a_manifest_loads_or_gives_a_message(bundle, off_policy_bundle, data, is_off_policy, value):
    files = off_policy_bundle if is_off_policy else bundle
    holder = manifest = json.loads(files[MANIFEST])
    *parents, last = data.draw(st.sampled_from(list(_places(manifest))))
    for key in parents:
        holder = holder[key]
    holder[last] = copy.deepcopy(value)
    with suppress(UsageError):
        assert (
            Agent.load(as_folder({WEIGHTS: files[WEIGHTS], MANIFEST: json.dumps(manifest).encode()})).model.env is None
        )


@given(st.binary())
def test_stray_bytes_are_no_manifest(content):
    with pytest.raises(UsageError, match="is damaged"):
        parse_manifest(content, "It")
