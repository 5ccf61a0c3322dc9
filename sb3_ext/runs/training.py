"""Training a config into a run folder, and resuming a run."""

import logging
import secrets
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from sb3_ext._errors import NonFiniteError, as_usage_error, reporting_nan_outputs
from sb3_ext._files import lock_folder, remove_temp_files
from sb3_ext.config.config import Config
from sb3_ext.config.env_ids import EnvSource, without_module
from sb3_ext.config.loading import stored_config, with_values
from sb3_ext.config.registry import AlgorithmSource
from sb3_ext.config.user_code import is_from_script
from sb3_ext.config.yaml_io import read_document
from sb3_ext.resuming import identity
from sb3_ext.resuming.session import Session
from sb3_ext.resuming.signals import StopRequest, deferring_signals
from sb3_ext.resuming.store import Store
from sb3_ext.runs import fine_tuning
from sb3_ext.runs.agent import Agent
from sb3_ext.runs.env_processes import EnvProcess
from sb3_ext.runs.eval_callback import Evaluator, Listener
from sb3_ext.runs.folder import RunFolder, now, require_free
from sb3_ext.runs.logs import open_logger
from sb3_ext.runs.model_factory import make_callbacks
from sb3_ext.runs.model_files import save_model
from sb3_ext.runs.normalization import statistics_of
from sb3_ext.runs.preparation import check_evaluation_env, prepared, reporting_first_resets
from sb3_ext.runs.progress import showing_progress
from sb3_ext.runs.subprocess_vec_env import processes_for

_INPUT_ERRORS = (AssertionError, RuntimeError, TypeError, ValueError, ZeroDivisionError, OverflowError, MemoryError)

logger = logging.getLogger("sb3_ext")


def start_run(
    config: Config,
    out: str | Path | None,
    *,
    progress_bar: bool = False,
    listener: Listener | None = None,
    agent: Agent | None = None,
) -> Path:
    """:param agent: a trained one to go on from"""
    if out is not None:
        require_free(out := Path(out))
    if config.settings.seed is None:
        config = config.with_settings(seed=secrets.randbelow(2**31))
    with _set_up(config, agent, is_new=True) as setup:
        config, model = setup.config, setup.model
        record: dict[str, Any] = {"status": "running", "algorithm": config.algorithm.name, "env": config.env_id}
        record |= {"seed": config.settings.seed, "timesteps": 0, "versions": identity.versions(), "resumes": []}
        record |= {} if agent is None else {"from": agent._source}

        def write_files(draft: RunFolder) -> None:
            config.write(draft.config)
            if agent is not None:  # A run that is stopped before its first checkpoint starts from this again.
                save_model(model, draft.initial_model, config, statistics_of(model.env))

        env_name = without_module(config.env_id) if is_from_script(config.env_id) else config.env_id
        folder = RunFolder.create(out, f"{config.algorithm.label}_{env_name}", write_files, record)
        with lock_folder(folder.path):
            if progress_bar:
                logger.warning("Training into %s, with seed %d.", folder.path, config.settings.seed)
            try:
                _train(setup, folder, progress_bar, listener, is_resumed=False)
            except Exception:
                if not model.num_timesteps:  # The launch failed, and there is nothing to keep.
                    shutil.rmtree(folder.path, ignore_errors=True)
                raise
    return folder.path


def continue_run(
    run: str | Path,
    *,
    progress_bar: bool = False,
    listener: Listener | None = None,
    env: EnvSource | None = None,
    algo: AlgorithmSource | None = None,
    device: str | None = None,
) -> Path:
    folder = RunFolder.open(run)
    with lock_folder(folder.path):
        if (record := folder.record())["status"] == "finished":
            logger.warning("%s is already finished.", folder.path)
            shutil.rmtree(folder.checkpoints, ignore_errors=True)
            return folder.path
        remove_temp_files(folder.path)
        config, agent = stored_config(read_document(folder.config), algo, env), None
        if device is not None:
            config = with_values(config, {"device": device}, {})
        if "from" in record:
            agent = Agent.load(folder.initial_model, device="cpu", classes=[config.algorithm.load_class()])
        with _set_up(config, agent, is_new=False) as setup:
            _train(setup, folder, progress_bar, listener, is_resumed=True)
    return folder.path


class _Setup(NamedTuple):
    config: Config
    model: Any
    callbacks: list[Any]
    stop: StopRequest
    evaluation_processes: list[EnvProcess]


@contextmanager
def _set_up(config: Config, agent: Agent | None, *, is_new: bool) -> Iterator[_Setup]:
    """Build all that training needs, so that a mistake in the config is found before anything is written."""
    n_envs = config.settings.n_envs
    with (
        processes_for(config) as processes,
        prepared(config, is_new=is_new, processes=processes[:n_envs]) as (config, model),
    ):
        if agent is not None:
            fine_tuning.take_over(model, config, agent)
            fine_tuning.skip_random_actions(model)
        callbacks = make_callbacks(config)
        with deferring_signals() as stop:
            yield _Setup(config, model, callbacks, stop, processes[n_envs:])


def _train(setup: _Setup, folder: RunFolder, progress_bar: bool, listener: Listener | None, is_resumed: bool) -> None:
    """Train from the folder's newest checkpoint, or from the start, until the run ends or is stopped."""
    config, model, callbacks, stop, processes = setup
    settings = config.settings
    session = Session(
        model,
        settings.n_timesteps,
        Store(folder.checkpoints),
        callbacks,
        settings.checkpoint_interval,
        # A checkpoint would override an edit to these settings, so such an edit is refused.
        settings={name: str(getattr(settings, name)) for name in ("policy", "vec_env_wrapper", "callback")},
        # An edit to the env does take effect, and may only point to a moved file, so it gets a warning.
        conditions={"env": without_module(config.env_id)}
        | {name: str(getattr(settings, name)) for name in ("env_kwargs", "env_wrapper")},
    )
    if is_resumed:
        where = f"Going on from step {session.start:,}" if session.start else "With no checkpoint, starting again"
        logger.warning("%s.", where)
        session.after_restore = partial(_record_resume, folder, session)
    else:
        session.after_restore = partial(check_evaluation_env, config, model, resets=True)
    with _reporting_errors(config, model, folder, session.start):
        with (
            closing(open_logger(config, folder, session.start)) as run_logger,
            closing(Evaluator(config, model, folder, session.start, listener, processes)) as evaluator,
            showing_progress(model, session.start, settings.n_timesteps) if progress_bar else nullcontext(),
        ):
            model.set_logger(run_logger)
            session.between_rollouts = evaluator.evaluate_if_due
            session.learn(stop, save_final=False)
            model.dump_logs()  # SB3 writes a row only every so many rollouts or episodes.
            mean_reward = None
            try:
                mean_reward = evaluator.evaluate().mean_reward if settings.eval_freq else None
            finally:  # The trained model is saved even if its evaluation fails.
                save_model(model, folder.model(), config, statistics_of(model.env), mean_reward)
        folder.update(status="finished", timesteps=model.num_timesteps, finished=now())
    shutil.rmtree(folder.checkpoints, ignore_errors=True)


def _record_resume(folder: RunFolder, session: Session) -> None:
    entry = {"at": now(), "timesteps": session.start, "exact": session.is_exact, "versions": identity.versions()}
    folder.update(status="running", error=None, resumes=[*folder.record()["resumes"], entry])


@contextmanager
def _reporting_errors(config: Config, model: Any, folder: RunFolder, start: int) -> Iterator[None]:
    """Write a failure or an interruption into the run's record, and tell the user how to resume."""
    context = f"{config.algorithm.name} cannot train on {config.env_id} with these settings"
    try:
        try:
            with reporting_first_resets(config, model), reporting_nan_outputs():
                yield
        except _INPUT_ERRORS:
            # An env that breaks Gymnasium's interface fails at its first step. SB3's own classes also find many wrong
            # options only when they first use them.
            if model.num_timesteps and config.algorithm.rules_from is None:
                raise
            with as_usage_error(lambda _: context, *_INPUT_ERRORS):
                raise
    except BaseException as error:
        steps, failed = max(model.num_timesteps, start), isinstance(error, Exception)
        with suppress(OSError):  # The disk may be full.
            reason = f"{type(error).__name__}: {error}" if failed else None
            folder.update(status="failed" if failed else "interrupted", timesteps=steps, error=reason)
        # Resuming would meet the same NaN again, and a failed launch leaves no folder to resume.
        if not isinstance(error, NonFiniteError) and (steps or not failed):
            logger.warning("Stopped at step %s. To resume: %s", f"{steps:,}", folder.resume_command())
        raise
