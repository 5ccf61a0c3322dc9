"""The model card of a repo, and the templates that it is rendered from."""

import json
import re
from pathlib import Path

import pytest
import stable_baselines3 as sb3
import yaml
from huggingface_hub import ModelCard
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from sb3_ext import Agent, UsageError, runs
from sb3_ext.hub.export import packing
from sb3_ext.hub.export.cards import VARIABLES, CardTemplate
from tests.support import ROOT
from tests.support.algorithms import assert_identical, weights
from tests.support.hub import REPO, actions_of, push, short_envs, small_model, small_run, untrained

pytestmark = pytest.mark.usefixtures("server")
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
MINIMAL_VARIABLES = {"algorithm": "PPO", "env": "Env-v0", "results": {"mean_reward": 1, "std_reward": 0}}
MANUAL = (ROOT / "docs/hub.md").read_text()


def blocks(card, language):
    return [token.content for token in MARKDOWN.parse(card) if token.info == language]


def rendered(template, **variables):
    Path("card.md").write_bytes(template if isinstance(template, bytes) else template.encode())
    return CardTemplate("card.md").render(MINIMAL_VARIABLES | variables)


@pytest.mark.parametrize(
    ("env", "overrides", "options"),
    [
        ("Pendulum-v1", {"normalize": True, "learning_rate": "lin_1e-2"}, {"video": True}),
        ("CartPole-v1", {"callback": "tests.support.registered.Annealing"}, {"branch": "v2", "deterministic": False}),
        ("tests.support.registered:Paying-v0", {"env_kwargs": {"fails_at": "```\n# $(x) <b>: 'é"}}, {"video": True}),
    ],
)
def test_the_cards_commands_give_its_score_and_train_its_weights(command, server, env, overrides, options):
    push(small_run(env, **overrides), episodes=3, **options)
    files = server.repos[REPO].files(options.get("branch", "main"))
    card, results = ModelCard(files["README.md"].decode()), json.loads(files["results.json"])
    score = f"{results['mean_reward']:.2f} +/- {results['std_reward']:.2f}"
    assert (card.data.library_name, card.data.pipeline_tag) == ("stable-baselines3", "reinforcement-learning")
    assert {env.rpartition(":")[2], "deep-reinforcement-learning", "stable-baselines3"} < set(card.data.tags)
    assert (card.data.eval_results[0].metric_type, card.data.eval_results[0].metric_value) == ("mean_reward", score)
    assert all(part in card.text for part in (score, "over 3 episodes", "seeded with 1000000", "(learning_curve.png)"))
    assert ("(replay.mp4)" in card.text) == ("video" in options)
    assert (f'<video src="{server.url}/{REPO}/resolve/main/replay.mp4"' in card.text) == ("video" in options)
    assert yaml.safe_load(blocks(card.text, "yaml")[0]).items() >= {"n_steps": 16, "seed": 0}.items()

    outputs = [command(line.removeprefix("sb3-ext ")).out for line in "".join(blocks(card.text, "bash")).splitlines()]
    assert f"Mean reward {score}" in outputs[0]
    again, first = (Agent.load(folder) for folder in (outputs[-1].strip(), "run"))
    assert_identical(weights(again.model), weights(first.model))
    assert again._config.entry() == first._config.entry()
    exec(blocks(card.text, "python")[0], names := {})
    assert actions_of(names["agent"]) == actions_of(first)


def test_the_videos_address_names_the_branch_and_no_password(monkeypatch):
    template = "https://ada:hunter2@hub.example/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(packing, "write_video", lambda folder, *_: (folder / "replay.mp4").write_bytes(b"Video"))
    push(untrained(), "you/_my__agent", branch="tries/2", video=True, dry_run="bundle")
    address = "https://hub.example/you/_my__agent/resolve/tries%2F2/replay.mp4"
    assert f'<video src="{address}"' in Path("bundle/README.md").read_text()


def test_the_manuals_example_runs(server, capsys):
    exec(blocks(MANUAL, "python")[0], {})
    score = json.loads(server.repos[REPO].files()["results.json"])["mean_reward"]
    assert capsys.readouterr().out == f"{score} {server.repos[REPO].branches['main']}\n"


@pytest.mark.quick
def test_a_live_models_config_trains_it_again(command, server):
    push(model := small_model(sb3.common.vec_env.VecNormalize(short_envs()), sb3.PPO, gamma=0.9))
    lines = blocks(server.repos[REPO].files()["README.md"].decode(), "bash")[-1].splitlines()
    run = [command(line.removeprefix("sb3-ext ")).out for line in lines][-1].strip()
    assert_identical(weights(Agent.load(run).model), weights(model))


def test_the_card_of_a_masked_agent_passes_the_masks(server):
    push(
        runs.train(
            "double-dqn", "tests.support.registered:Masked-v0", overrides={"use_action_masks": True}, timesteps=4
        )
    )
    example = server.repos[REPO].files()["README.md"].decode().split("```python")[1].split("```")[0]
    exec(example, variables := {})
    assert "action_masks" in example
    assert variables["action"] == 0


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.text(st.sampled_from(list("\\`*_[]<>&|#~$!()-+=.:{}%'\"1aé \n")), min_size=1).filter(str.strip)
    | st.sampled_from(["no", "1e3", "1. a", "---", "null", "&amp;", "y"])
)
def test_text_stays_text_in_yaml_and_markdown(text):
    card = rendered("# {{ env }}\n\n{{ env }}\n\n- {{ env }}\n\n| A |\n|---|\n| {{ env }} |", env=text)
    metadata, body = card.removeprefix("---\n").split("\n---\n", 1)
    assert yaml.safe_load(metadata)["tags"][0] == text
    spans = [token.children for token in MARKDOWN.parse(body) if token.type == "inline"]
    line = " ".join(text.split())
    assert [[(each.type, each.content) for each in span] for span in spans] == [
        [("text", each)] for each in (line, line, line, "A", line)
    ]


TEMPLATE = "---\nlicense: mit\ntags: [mine]\n---\n# Café {{ algorithm }}\n"


def test_a_users_template_adds_to_the_metadata(server):
    Path("card.md").write_text(blocks(MANUAL, "markdown")[0] + "".join(f"{{{{ {name} }}}}\n" for name in VARIABLES))
    push(small_model(), card="card.md")
    card = ModelCard(server.repos[REPO].files()["README.md"].decode())
    assert (card.data.license, card.data.tags[0], card.data.tags[-1]) == ("mit", "Pendulum-v1", "robotics")
    assert card.text.startswith("\n# DualClipPPO")
    assert all(f"`{name}`" in MANUAL for name in VARIABLES)


@pytest.mark.quick
@pytest.mark.parametrize(
    "content",
    [
        TEMPLATE.encode("utf-8-sig"),
        TEMPLATE.replace("\n", "\r\n").encode("utf-16"),
        TEMPLATE.replace("\n", "\r").encode(),
        ("\n" + TEMPLATE.replace("---", "--- ").rstrip()).encode(),
        TEMPLATE.replace("[mine]", "mine").encode(),
    ],
)
def test_a_template_is_read_however_it_was_saved(content):
    assert rendered(content) == rendered(TEMPLATE)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ algoritm }}", "no variable 'algoritm'. Did you mean 'algorithm'"),
        (TEMPLATE + "{% if env %}", "card.md, line 6"),
        (TEMPLATE + "\n{{ results.median }}", "card.md, line 7"),
        ("{{ env.__class__.__mro__ }}", "unsafe"),
        ("{% include 'other.md' %}", "card.md, line 1"),
        ("{{ '{0}'.format() }}", "card.md, line 1"),
        ("---\nlicense: mit\nlicense: mit\n---\n", "card.md, line 3: 'license' is given twice"),
        ("\n", "card.md is empty"),
        ("---\n- mit\n---\n", "keys and values"),
        ("---\ntags: {a: b}\n---\n", "tags must be a list"),
        ("---\nname: {{ env }}\n---\n", "takes no variables"),
        ("---\nlicense: mit\n# Title\n", "no closing ---"),
        ("Café".encode("cp1252"), "Save it as UTF-8"),
    ],
)
def test_a_mistake_in_a_template_is_located(template, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        rendered(template)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.sampled_from(
            ["---\n", "{{", "}}", "{%", "%}", " env", " if", " endif", "tags:", " [", "]", "\n", ".", "|", "()", " 1"]
        )
    )
)
def test_any_template_gives_a_card_or_a_message(pieces):
    try:
        card = rendered("".join(pieces))
    except UsageError as error:
        card = str(error)
    assert card.startswith(("card.md", "---\nlibrary_name: stable-baselines3\n"))
