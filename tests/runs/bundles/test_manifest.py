"""Every field of a manifest is validated."""

import copy
import json
import re
from contextlib import suppress

import gymnasium
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sb3_ext import Agent, UsageError, hub
from sb3_ext.runs.bundles.manifest import MANIFEST, MAX_MANIFEST_BYTES, WEIGHTS, parse_manifest, with_checksum
from tests.support.hub import REPO, actions_of, as_folder, edited, files_in, push, small_model

pytestmark = pytest.mark.usefixtures("server", "_no_curves")


@pytest.mark.quick
@pytest.mark.usefixtures("_stranger")
@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("algorithm", "stranger:Algorithm", "There is no algorithm"),
        ("algorithm", "stranger.Algorithm", "There is no algorithm"),
        ("schedules", {"policy_kwargs": [1, 2]}, "takes no schedule"),
        ("format", 3, "bundle format 3. Upgrade sb3-ext to open it: this version reads up to 2"),
        ("format", "1", "does not give its format"),
        ("files", {}, "does not list model.safetensors"),
        ("progress", {"timesteps": -1}, "progress.timesteps"),
        ("normalization", {"observations": [], "returns": {"mean": 0, "var": -1, "count": 1}}, "var not negative"),
    ],
)
def test_a_manifest_is_checked(bundle, refused, field, value, message):
    refused(edited(bundle, lambda manifest: manifest.update({field: value})), message)


@pytest.mark.quick
@pytest.mark.usefixtures("_stranger")
@pytest.mark.parametrize(
    "env",
    [
        "stranger:Pendulum-v1",
        "stranger:Env",
        "os:abort",
        "ale_py:stranger:Pendulum-v1",
        "GymV26Environment-v0",
        "Paying-v0",
        "Absent-v0",
    ],
)
def test_an_env_that_is_not_allowed_is_refused_once_it_is_needed(bundle, env):
    agent = Agent.load(as_folder(edited(bundle, lambda manifest: manifest.update(env=env), env_wrapper="stranger.A")))
    assert agent.predict([0, 0, 0])[0].shape == (1,)
    for use in (agent.make_env, agent.make_vec_env, agent.evaluate):
        with pytest.raises(UsageError, match=f"the class stranger.A; the env {env}"):
            use()


def _changed(files, change):
    """Edit the manifest as a person would, without a new checksum."""
    change(manifest := json.loads(files[MANIFEST]))
    return files | {MANIFEST: json.dumps(manifest).encode()}


def _places(value, keys=()):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield (*keys, key)
        yield from _places(item, (*keys, key))


@pytest.mark.quick
def test_an_edited_number_is_refused_even_if_the_checksum_is_removed(bundle, refused):
    files = _changed(bundle, lambda manifest: manifest["normalization"]["observations"][0].update(mean=[9, 9, 9]))
    refused(files, r"sb3_ext\.json.* was edited or damaged .* do not match its checksum\. Undo the edit")
    refused(_changed(files, lambda manifest: manifest.pop("checksum")), "its checksum is missing")


def test_the_checksum_covers_every_value(bundle):
    for *parents, last in _places(json.loads(bundle[MANIFEST])):
        for is_removed in (False, True):
            holder = manifest = json.loads(bundle[MANIFEST])
            for key in parents:
                holder = holder[key]
            if is_removed:
                del holder[last]
            else:
                holder[last] = holder[last] + 1e-9 * (abs(holder[last]) + 1) if type(holder[last]) is float else 77
            with pytest.raises(UsageError, match="format" if last == "format" else "was edited"):
                parse_manifest(json.dumps(manifest).encode(), "It")


@pytest.mark.quick
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_reformatting_is_no_edit(bundle, encoding):
    text = json.dumps(json.loads(bundle[MANIFEST]), indent="\t", sort_keys=True).replace("\n", "\r\n")
    text, count = re.subn(r"(?<=\d)\.0(?=[,\r])", "", text)
    assert count
    assert parse_manifest(text.encode(encoding), "It") == parse_manifest(bundle[MANIFEST], "It")


def test_sorting_the_keys_leaves_the_order_of_a_dict_space():
    model = small_model(gymnasium.make("Mixed-v0"), policy="MultiInputPolicy")
    files = files_in(push(model, dry_run="bundle"))
    assert list(model.observation_space) != sorted(model.observation_space)
    files[MANIFEST] = json.dumps(json.loads(files[MANIFEST]), sort_keys=True).encode()
    original, agent = (Agent.load(folder, trust_remote_code=True) for folder in ("bundle", as_folder(files)))
    assert list(agent.model.observation_space) == list(model.observation_space)
    assert actions_of(agent) == actions_of(original)


def test_pulling_a_bundle_without_a_checksum_gives_a_folder_with_one(bundle, server):
    server.create(REPO, _changed(bundle, lambda manifest: [manifest.pop(key) for key in ("checksum", "format_minor")]))
    assert actions_of(hub.pull(REPO, out="pulled")) == actions_of(Agent.load("pulled"))
    with pytest.raises(UsageError, match="was edited"):
        Agent.load(as_folder(_changed(files_in("pulled"), lambda manifest: manifest["config"].update(gamma=0.5))))


def test_keys_of_a_later_minor_version_are_passed_over(bundle):
    later = edited(bundle, lambda manifest: manifest.update(format_minor=9, new_key=[1]))
    assert parse_manifest(later[MANIFEST], "It").config == parse_manifest(bundle[MANIFEST], "It").config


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
        assert Agent.load(as_folder({WEIGHTS: files[WEIGHTS], MANIFEST: with_checksum(manifest)})).model.env is None


@given(st.binary())
def test_stray_bytes_are_no_manifest(content):
    with pytest.raises(UsageError, match="is damaged"):
        parse_manifest(content, "It")
