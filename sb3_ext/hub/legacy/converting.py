"""Converting a repo of RL Zoo or huggingface_sb3 to a bundle. This unpickles its model, so it needs trust."""

import pickle
from contextlib import closing
from pathlib import Path
from typing import Any

from stable_baselines3.common.utils import check_for_correct_spaces
from stable_baselines3.common.vec_env import VecEnv

from sb3_ext._errors import UsageError
from sb3_ext.config.env_ids import find_env
from sb3_ext.config.loading import checked_config
from sb3_ext.config.registry import Algorithm
from sb3_ext.config.yaml_io import Document
from sb3_ext.hub.client.repos import Commit, Repo
from sb3_ext.hub.export import specs
from sb3_ext.hub.export.bundling import Bundle, build_bundle
from sb3_ext.hub.legacy import old_zips, zoo_files
from sb3_ext.loops.model_zip import ModelZip
from sb3_ext.loops.rng import RngState
from sb3_ext.runs.bundles.manifest import CARD, CONFIG, MANIFEST, NORMALIZER
from sb3_ext.runs.bundles.trust import HOW_TO_TRUST, Trust
from sb3_ext.runs.environments import make_vec_env
from sb3_ext.runs.live.envs import LiveEnv, describe_env, normalize_arguments
from sb3_ext.runs.live.serializing import Serializer
from sb3_ext.runs.model_files import algorithm_in
from sb3_ext.runs.normalization import statistics_of
from sb3_ext.runs.normalizer_files import read_normalizer

_ENV_KEYS = ("env_kwargs", "env_wrapper", "vec_env_wrapper", "frame_stack")


def convert_repo(
    repo: Repo, commit: Commit, trust: Trust, env: LiveEnv | None, filename: str | None, device: str
) -> Bundle:
    zips = sorted(name for name in commit.files if name.endswith(".zip") and name != "train_eval_metrics.zip")
    if not zips:
        raise UsageError(f"{repo.id} holds no agent: it has neither {MANIFEST} nor an SB3 zip.")
    if not trust.remote_code:
        raise UsageError(
            f"{repo.id} was not pushed by sb3-ext. Its model is a pickle, and opening a pickle runs whatever code its "
            f"author put in it. If you trust the author, {HOW_TO_TRUST}."
        )
    if filename not in zips and (filename or len(zips) > 1):
        raise UsageError(f"Choose the model of {repo.id} with --filename: {', '.join(map(repr, zips))}.")
    rng_state = RngState.capture()
    try:
        return _LegacyModel(repo, commit, filename or zips[0]).convert(trust, env, device)
    except UsageError:
        raise
    except (pickle.UnpicklingError, ImportError, AttributeError, EOFError, KeyError, TypeError, ValueError) as error:
        raise UsageError(f"Cannot open the model of {repo.id}: {type(error).__name__}: {error}") from error
    finally:
        rng_state.restore()


class _LegacyModel:
    def __init__(self, repo: Repo, commit: Commit, filename: str) -> None:
        self._repo, self._commit, self._zip = repo, commit, repo.fetch(commit, filename)
        self._archive, self._args = ModelZip.read(self._zip), self._yaml("args.yml")
        self._hyperparameters = self._yaml(CONFIG) if self._args else {}

    def _path(self, name: str) -> Path | None:
        return self._repo.fetch(self._commit, name) if name in self._commit.files else None

    def _text(self, name: str) -> str:
        return "" if (path := self._path(name)) is None else path.read_text("utf-8-sig", "replace")

    def _yaml(self, name: str) -> dict[Any, Any]:
        return zoo_files.read_tagged_yaml(self._text(name), f"The {name} of {self._repo.id}")

    def convert(self, trust: Trust, env: LiveEnv | None, device: str) -> Bundle:
        algorithm, serializer = algorithm_in(self._archive, self._repo.id), Serializer()
        if env is None or isinstance(env, str):
            env_id, entry = env or self._env_id(), self._env_entry()
        else:
            outer, inner = (env, None) if isinstance(env, VecEnv) else (None, env)
            env_id, entry = describe_env(outer, inner, serializer)
        statistics = statistics_of(env) if isinstance(env, VecEnv) else None
        if (path := self._path(NORMALIZER)) is not None:
            normalizer = read_normalizer(path, f"The {NORMALIZER} of {self._repo.id}")
            statistics = statistics_of(normalizer)
            if entry.get("normalize") or not (isinstance(env, VecEnv) and statistics_of(env)):
                entry["normalize"] = serializer.serialize(normalize_arguments(normalizer), "normalize")
        elif self._hyperparameters.get("normalize") and statistics is None:
            raise UsageError(f"{self._repo.id} was trained with normalisation, and has no {NORMALIZER}.")
        serializer.classes += trust.classes
        config = checked_config(algorithm, env_id, Document(entry, self._repo.id))
        config = Trust(serializer.classes, remote_code=True).check(config, 0, self._repo.id)
        with closing(make_vec_env(config, 1, None)) as built:
            model = self._load(algorithm, built, device)
        spec = specs.from_parts(model, env_id, serializer.serialize(entry, "config"), statistics, serializer)
        return build_bundle(
            spec._replace(env_observation_space=built.unwrapped.observation_space), f"The model of {self._repo.id}"
        )

    def _env_id(self) -> str:
        env_id = self._args.get("env") or zoo_files.env_in_card(self._text(CARD), f"The {CARD} of {self._repo.id}")
        if not env_id:
            raise UsageError(f"{self._repo.id} does not say which env its model is for. Name it with --env.")
        try:
            find_env(str(env_id))
        except UsageError as error:
            raise UsageError(f"{self._repo.id} names an env that is not here. {error} Choose one with --env.") from None
        return str(env_id)

    def _env_entry(self) -> dict[str, Any]:
        entry = {key: value for key, value in self._hyperparameters.items() if key in _ENV_KEYS}
        if "env_wrapper" in entry:
            entry["env_wrapper"] = zoo_files.with_current_paths(entry["env_wrapper"])
        kwargs = (entry.get("env_kwargs") or {}) | (self._args.get("env_kwargs") or {}) | self._yaml("env_kwargs.yml")
        return entry | {"env_kwargs": {key: value for key, value in kwargs.items() if key != "render_mode"}}

    def _load(self, algorithm: Algorithm, env: VecEnv, device: str) -> Any:
        try:
            model = old_zips.load_zip(self._zip, algorithm, env, Document(self._hyperparameters, self._repo.id), device)
            check_for_correct_spaces(env, model.observation_space, model.action_space)
        except UsageError:
            raise
        except (ValueError, RuntimeError) as error:
            raise UsageError(
                f"The model of {self._repo.id} cannot be opened on this env: {str(error)[:300]}\n"
                "If it was trained with wrappers that the repo does not name, pass env= an env that has them."
            ) from error
        return model
