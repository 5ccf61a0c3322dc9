"""A README that holds only metadata gets the card, and keeps that metadata."""

import json
from pathlib import Path

import pytest
from huggingface_hub import ModelCard

from sb3_ext import hub
from sb3_ext.hub.client.readme import lone_metadata
from sb3_ext.runs.bundles.manifest import CARD, MANIFEST, Checksum
from tests.support.hub import REPO, push, untrained

LICENCE = b"---\nlicense: mit\n---\n"


def card_of(repo, branch="main"):
    return ModelCard(repo.files(branch)[CARD].decode())


@pytest.mark.quick
@pytest.mark.parametrize(
    ("readme", "metadata"),
    [
        (LICENCE, {"license": "mit"}),
        (LICENCE.strip(), {"license": "mit"}),
        (b"\xef\xbb\xbf\n" + LICENCE.replace(b"\n", b" \r\n") + b"\r\n", {"license": "mit"}),
        (b"", {}),
        (b"---\n---\n", {}),
        (LICENCE + b"My words", None),
        (LICENCE + b"My words\n---\n", None),
        (b"---\nMy words\n---\n", None),
        (b"---\nlicense: [\n---\n", None),
        (b"---\nlicense: mit\n", None),
        (b"\xff", None),
    ],
)
def test_only_a_readme_without_text_gives_its_metadata(readme, metadata):
    assert lone_metadata(readme) == metadata


@pytest.mark.quick
def test_the_licence_and_the_other_metadata_last_through_every_push(server, model, caplog):
    repo = server.create(REPO, {CARD: b"---\nlicense: mit\nlanguage: [en]\ntags: [mine, sb3-ext]\n---\n"})
    for each, options in ((model, {}), (untrained(1), {"overwrite": True}), (untrained(2), {"branch": "v2"})):
        push(each, **options)
        card, files = card_of(repo, branch := options.get("branch", "main")), repo.files(branch)
        assert (card.data.license, card.data.language, card.data.tags[-2:]) == ("mit", ["en"], ["sb3-ext", "mine"])
        assert f"{json.loads(files['results.json'])['mean_reward']:.2f} +/-" in card.text
        assert json.loads(files[MANIFEST])["files"][CARD] == Checksum.of(files[CARD]).model_dump()
    assert "README" not in caplog.text
    assert hub.pull(REPO, "v2").commit == repo.branches["v2"]


def test_a_templates_licence_replaces_the_repos_with_a_notice(server, model, caplog):
    repo = server.create(REPO, {CARD: b"---\nlicense: other\nlicense_name: mine\nlanguage: en\n---\n"})
    Path("card.md").write_text("---\nlicense: apache-2.0\n---\nText")
    push(model, card="card.md")
    data = card_of(repo).data
    assert (data.license, data.license_name, data.language) == ("apache-2.0", None, "en")
    assert "replaces the README's metadata for: license, license_name." in caplog.text


def test_metadata_outlasts_a_template_that_repeats_it(server, model, caplog):
    repo = server.create(REPO, {CARD: b"---\nlicense: mit\nlevels: {1: .inf}\n---\n"})
    Path("card.md").write_bytes(LICENCE + b"Text")
    push(model, card="card.md")
    push(model)
    assert (card_of(repo).data.license, card_of(repo).data.levels) == ("mit", {1: float("inf")})
    assert "README" not in caplog.text


def test_a_licence_with_text_under_it_is_the_users_readme(server, model):
    repo = server.create(REPO, {CARD: LICENCE + b"My words"})
    push(model)
    assert repo.files()[CARD] == LICENCE + b"My words"
