"""A repo's README: the Hub's metadata, and a Jinja template in which whatever is filled in stays text."""

import json
import re
import shlex
import traceback
from pathlib import Path
from typing import Any

import jinja2
from jinja2 import meta
from jinja2.sandbox import SandboxedEnvironment

from sb3_ext._errors import UsageError, suggestion
from sb3_ext._markdown import escaped
from sb3_ext.config.catalogue import shipped_folder
from sb3_ext.config.config import Config
from sb3_ext.config.env_ids import without_module
from sb3_ext.config.yaml_io import parse_document, to_yaml
from sb3_ext.runs.bundles.manifest import CONFIG, CURVE, VIDEO, ZIP, Manifest
from sb3_ext.runs.bundles.trust import Trust

VARIABLES = frozenset(
    {"repo_id", "algorithm", "env", "timesteps", "results", "versions", "needs", "video", "curve", "zip", "is_run"}
    | {"hyperparameters", "use_commands", "use_python", "train_commands"}
)
_TASK = "reinforcement-learning"


class _Markdown(str):
    """Text that is already as it should appear."""


def _as_text(value: Any) -> str:
    return value if isinstance(value, _Markdown) else escaped(str(value))


def _code(language: str, *lines: str) -> _Markdown:
    code = "\n".join(lines).rstrip()
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", code)), default=0))
    return _Markdown(f"{fence}{language}\n{code}\n{fence}")


class Card:
    """Reads and checks its template at once, so that a mistake shows before any episode is played."""

    def __init__(self, template: str | Path | None) -> None:
        self._path = shipped_folder("hub_cards") / "model_card.md" if template is None else Path(template)
        if not (text := _read(self._path)).strip():
            raise UsageError(f"{self._path} is empty.")
        front = re.match(r"\s*---[ \t]*\n(.*?)^---[ \t]*$\n?", text, re.DOTALL | re.MULTILINE)
        if front is None and re.match(r"\s*---[ \t]*\n", text):
            raise UsageError(f"{self._path}: the metadata at its top has no closing --- line.")
        self._metadata = self._own_metadata("\n" * text.count("\n", 0, front.start(1)) + front[1]) if front else {}
        # Blank lines in its place keep the line numbers true.
        body = "\n" * front[0].count("\n") + text[front.end() :] if front else text
        jinja = SandboxedEnvironment(
            undefined=jinja2.StrictUndefined, finalize=_as_text, trim_blocks=True, lstrip_blocks=True
        )
        try:
            unknown = sorted(meta.find_undeclared_variables(jinja.parse(body)) - VARIABLES)
            self._template = jinja.from_string(body)
        except jinja2.TemplateSyntaxError as error:
            raise UsageError(f"{self._path}, line {error.lineno}: {error.message}") from None
        if unknown:
            hint = suggestion(unknown[0], VARIABLES) or f" It has: {', '.join(sorted(VARIABLES))}."
            raise UsageError(f"{self._path}: a card has no variable {unknown[0]!r}.{hint}")

    def _own_metadata(self, text: str) -> dict[str, Any]:
        if "{{" in text:
            raise UsageError(f"{self._path}: the metadata between the --- lines is plain YAML, and takes no variables.")
        document = parse_document(text, str(self._path))
        if not isinstance(metadata := document.data or {}, dict):
            raise document.error(
                (), "the metadata between the --- lines must be keys and values, as in `license: mit`."
            )
        tags = metadata.get("tags") or []
        if not isinstance(tags, list | str):
            raise document.error(("tags",), "tags must be a list.")
        return metadata | {"tags": [tags] if isinstance(tags, str) else list(map(str, tags))}

    def render(self, facts: dict[str, Any]) -> str:
        try:
            body = self._template.render(facts)
        except (jinja2.TemplateError, TypeError, ValueError, ArithmeticError, LookupError) as error:
            lines = [
                frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == "<template>"
            ]
            raise UsageError(f"{self._path}, line {lines[-1]}: {error}") from None
        metadata = _metadata(facts["algorithm"], facts["env"], facts["results"])
        tags = metadata["tags"] + [tag for tag in self._metadata.get("tags", []) if tag not in metadata["tags"]]
        return f"---\n{to_yaml(metadata | self._metadata | {'tags': tags})}---\n\n{body.strip()}\n"


def _read(path: Path) -> str:
    try:
        content = path.read_bytes()
        return re.sub(r"\r\n?", "\n", content.decode(json.detect_encoding(content)))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not in UTF-8 or UTF-16. Save it as UTF-8.") from None


def _metadata(algorithm: str, env: str, results: dict[str, Any]) -> dict[str, Any]:
    score = f"{results['mean_reward']:.2f} +/- {results['std_reward']:.2f}"
    result = {
        "task": {"type": _TASK, "name": _TASK},
        "dataset": {"type": env, "name": env},
        "metrics": [{"type": "mean_reward", "name": "mean_reward", "value": score, "verified": False}],
    }
    return {
        "library_name": "stable-baselines3",
        "pipeline_tag": _TASK,
        "tags": [env, f"deep-{_TASK}", _TASK, "stable-baselines3", "sb3-ext"],
        "model-index": [{"name": algorithm, "results": [result]}],
    }


def facts_of(
    manifest: Manifest, config: Config, results: dict[str, Any], folder: Path, repo_id: str, branch: str, is_run: bool
) -> dict[str, Any]:
    """The template's variables, for the bundle that is in the folder so far."""
    needs = Trust().needs(config, manifest.numbers_per_step)
    flags, keywords = [], ""
    if branch != "main":
        flags, keywords = ["--revision", branch], f", revision={json.dumps(branch)}"
    if needs:
        flags, keywords = [*flags, "--trust-remote-code"], f"{keywords}, trust_remote_code=True"
    sampling = [] if results["is_deterministic"] else ["--stochastic"]
    name, algorithm = repo_id.partition("/")[2], config.algorithm
    # Without trust, the pulled config would lack them.
    for_callbacks = ["--trust-remote-code"] if config.settings.callback and not needs else []
    is_masked = config.options.get("use_action_masks") or algorithm.class_name == "MaskablePPO"
    masks = ', action_masks=env.get_wrapper_attr("action_masks")()' if is_masked else ""
    demonstrations = ["--set", "demonstrations=YOUR_FILE.npz"] if algorithm.class_name == "DQfD" else []
    return {
        "repo_id": repo_id,
        "algorithm": algorithm.class_name,
        "env": without_module(config.env_id),
        "timesteps": manifest.progress.timesteps,
        "results": results,
        "versions": manifest.versions,
        "needs": needs,
        "is_run": is_run,
        **{key: file if (folder / file).exists() else None for key, file in _OPTIONAL_FILES.items()},
        "hyperparameters": _code("yaml", to_yaml({k: v for k, v in manifest.config.items() if v not in ([], {})})),
        "use_commands": _commands(
            ["evaluate", repo_id, *flags, "--episodes", str(results["episodes"]), *sampling],
            *[["video", repo_id, *flags, *sampling]] * (folder / VIDEO).exists(),
        ),
        "use_python": _code(
            "python",
            "import sb3_ext\n",
            f'agent = sb3_ext.hub.pull("{repo_id}"{keywords})',
            "env = agent.make_env()",
            "observation, _ = env.reset()",
            f"action, state = agent.predict(observation{masks})",
        ),
        "train_commands": _commands(
            ["pull", repo_id, *flags, *for_callbacks, "--out", name],
            ["train", algorithm.name, config.env_id, "--config", f"{name}/{CONFIG}", *demonstrations],
        ),
    }


_OPTIONAL_FILES = {"video": VIDEO, "curve": CURVE, "zip": ZIP}


def _commands(*commands: list[str]) -> _Markdown:
    return _code("bash", *(shlex.join(["sb3-ext", *words]) for words in commands))
