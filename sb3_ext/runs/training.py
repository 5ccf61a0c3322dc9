"""Training a config into a run folder, and going on with one."""

import logging
import shlex
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from stable_baselines3.common.utils import set_random_seed

from sb3_ext._errors import NonFiniteError, blaming_input, reporting_nan_outputs
from sb3_ext._files import exclusively, remove_drafts
from sb3_ext.config.config import Config
from sb3_ext.config.env_ids import without_module
from sb3_ext.config.loading import Overrides, load_config, stored_config
from sb3_ext.config.yaml_io import read_document
from sb3_ext.resuming import identity
from sb3_ext.resuming.session import Session
from sb3_ext.resuming.signals import StopRequest, deferring_signals
from sb3_ext.resuming.store import Store
from sb3_ext.runs import model_factory
from sb3_ext.runs.environments import make_vec_env
from sb3_ext.runs.eval_callback import Judge
from sb3_ext.runs.evaluation import Score
from sb3_ext.runs.folder import RunFolder, now, require_free
from sb3_ext.runs.logs import check_logs, open_logger
from sb3_ext.runs.model_files import save_model
from sb3_ext.runs.progress import showing_progress

Listener = Callable[[int, Score], None]
"""Hears the steps and the score of each evaluation but the last. What it raises ends the run."""

logger = logging.getLogger("sb3_ext")


def train(
    algo: str,
    env: str,
    *,
    config: str | Path | None = None,
    overrides: Overrides = (),
    timesteps: int | None = None,
    seed: int | None = None,
    out: str | Path | None = None,
    progress_bar: bool = False,
) -> Path:
    """Train, and return the run's folder. Ctrl-C and SIGTERM save a checkpoint, and then raise.

    :param algo: an algorithm in any spelling, such as ``"dual-clip-ppo"``
    :param env: a Gymnasium id, or ``"module:Env-v0"``
    :param config: a file in RL Zoo's dialect; by default the shipped one
    :param overrides: changes to it, as ``{"policy_kwargs.net_arch": [64]}`` or ``["gamma=0.98"]``
    :param timesteps: in place of the config's ``n_timesteps``
    :param seed: in place of the config's; if neither is given, one is drawn
    :param out: the folder to make; by default a new one in ``runs/``
    :raises UsageError: for a mistake in any of these, before anything is created
    """
    given = {name: value for name, value in {"n_timesteps": timesteps, "seed": seed}.items() if value is not None}
    return start_run(load_config(algo, env, config, overrides, given), out, progress_bar=progress_bar)


def resume(run: str | Path, *, progress_bar: bool = False) -> Path:
    """Finish a run from its newest whole checkpoint, or from its start if it has none, and return its folder.

    This unpickles, and imports what the run's config names: resume only runs that you trust.
    """
    return continue_run(run, progress_bar=progress_bar)


def start_run(
    config: Config, out: str | Path | None, *, progress_bar: bool = False, listener: Listener | None = None
) -> Path:
    if out is not None:
        require_free(out := Path(out))
    with _built(model_factory.seeded(config)) as (config, model, callbacks), deferring_signals() as stop:
        record: dict[str, Any] = {"status": "running", "algorithm": config.algorithm.name, "env": config.env_id}
        record |= {"seed": config.settings.seed, "timesteps": 0, "versions": identity.versions(), "resumes": []}
        folder = RunFolder.create(out, f"{config.algorithm.name}_{config.env_id}", config.to_yaml(), record)
        with exclusively(folder.path):
            if progress_bar:
                logger.warning("Training into %s, with seed %d.", folder.path, config.settings.seed)
            try:
                _Stretch(config, model, callbacks, folder, is_first=True).train(stop, progress_bar, listener)
            except Exception:
                if not model.num_timesteps:  # The launch failed, and there is nothing to keep.
                    shutil.rmtree(folder.path, ignore_errors=True)
                raise
    return folder.path


def continue_run(run: str | Path, *, progress_bar: bool = False, listener: Listener | None = None) -> Path:
    folder = RunFolder.open(run)
    with exclusively(folder.path):
        if folder.record()["status"] == "finished":
            logger.warning("%s is already finished.", folder.path)
            shutil.rmtree(folder.checkpoints, ignore_errors=True)
            return folder.path
        remove_drafts(folder.path)
        stored = stored_config(read_document(folder.config))
        with _built(stored) as (config, model, callbacks), deferring_signals() as stop:
            _Stretch(config, model, callbacks, folder, is_first=False).train(stop, progress_bar, listener)
    return folder.path


@contextmanager
def _built(config: Config) -> Iterator[tuple[Config, Any, list[Any]]]:
    check_logs(config)
    model_factory.check_buildable(config)
    settings = config.settings
    set_random_seed(settings.seed or 0)  # For an env or a wrapper whose constructor draws from the global generators.
    with closing(make_vec_env(config, settings.n_envs, settings.seed)) as env:
        config = model_factory.completed(config, env)
        yield config, model_factory.make_model(config, env), model_factory.make_callbacks(config)


class _Stretch:
    """One process's part of a run."""

    def __init__(self, config: Config, model: Any, callbacks: list[Any], folder: RunFolder, *, is_first: bool) -> None:
        self._config, self._model, self._folder, self._is_first = config, model, folder, is_first
        settings = config.settings
        store = Store(folder.checkpoints)
        self._session = Session(
            model,
            settings.n_timesteps,
            store,
            callbacks,
            settings.checkpoint_interval,
            # A checkpoint would overrule a change to these. One to the env does take effect, and may be a moved file.
            settings={name: str(getattr(settings, name)) for name in ("policy", "vec_env_wrapper", "callback")},
            conditions={"env": without_module(config.env_id)}
            | {name: str(getattr(settings, name)) for name in ("env_kwargs", "env_wrapper")},
        )

    def train(self, stop: StopRequest, progress_bar: bool, listener: Listener | None) -> None:
        # SB3's own classes find many a wrong option only once they use it.
        config = self._config
        late = (AssertionError, RuntimeError, TypeError, ValueError, ZeroDivisionError) if config.algorithm.like else ()
        context = f"{config.algorithm.name} cannot train on {config.env_id} with these settings"
        try:
            with blaming_input(lambda _: context, *late), reporting_nan_outputs():
                self._train(stop, progress_bar, listener)
        except BaseException as error:
            self._report(error)
            raise
        shutil.rmtree(self._folder.checkpoints, ignore_errors=True)

    def _train(self, stop: StopRequest, progress_bar: bool, listener: Listener | None) -> None:
        config, model, folder, session = self._config, self._model, self._folder, self._session
        if not self._is_first:
            where = f"Going on from step {session.start:,}" if session.start else "With no checkpoint, starting again"
            logger.warning("%s.", where)
            session.once_restored = self._record_resume
        with ExitStack() as stack:
            model.set_logger(stack.enter_context(closing(open_logger(config, folder, session.start))))
            judge = stack.enter_context(closing(Judge(config, model, folder, session.start, listener)))
            session.between_rollouts = judge.between_rollouts
            if progress_bar:
                stack.enter_context(showing_progress(model, session.start, config.settings.n_timesteps))
            session.learn(stop, keep_end=False)
            model.dump_logs()  # SB3 writes a row only every so many rollouts or episodes.
            mean_reward = None
            try:
                mean_reward = judge.at_end()
            finally:  # An evaluation that fails must not take the training with it.
                save_model(model, folder.model(), mean_reward)
        folder.update(status="finished", timesteps=model.num_timesteps, finished=now())

    def _record_resume(self) -> None:
        session, record = self._session, self._folder.record()
        resume = {"at": now(), "timesteps": session.start, "exact": session.is_exact, "versions": identity.versions()}
        self._folder.update(status="running", error=None, resumes=[*record["resumes"], resume])

    def _report(self, error: BaseException) -> None:
        steps, failed = max(self._model.num_timesteps, self._session.start), isinstance(error, Exception)
        with suppress(OSError):  # The disk may be full.
            reason = f"{type(error).__name__}: {error}" if failed else None
            self._folder.update(status="failed" if failed else "interrupted", timesteps=steps, error=reason)
        # A NaN would come again, and a launch that failed leaves no folder.
        if not isinstance(error, NonFiniteError) and (steps or not failed):
            command = f"sb3-ext resume {shlex.quote(str(self._folder.path))}"
            logger.warning("Stopped at step %s. To go on: %s", f"{steps:,}", command)
