"""Running one trial that ``optuna ask`` has started, and telling the study its result."""

import json
import logging
from collections.abc import Iterable, Mapping
from contextlib import nullcontext, suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

from optuna.trial import FrozenTrial

from sb3_ext._errors import UsageError
from sb3_ext._options import Number, check_values
from sb3_ext.config.env_ids import EnvSource
from sb3_ext.config.registry import AlgorithmSource
from sb3_ext.config.yaml_io import parse_document
from sb3_ext.tuning.arguments import taking_numpy_scalars
from sb3_ext.tuning.space.space_files import Space
from sb3_ext.tuning.study import trial_attrs
from sb3_ext.tuning.study.definition import open_queue
from sb3_ext.tuning.study.heartbeat import sending_heartbeats
from sb3_ext.tuning.study.trial_queue import TrialQueue
from sb3_ext.tuning.workers.signals import requeue_on_exit

logger = logging.getLogger("sb3_ext")


@taking_numpy_scalars
def run_trial(
    algo: AlgorithmSource,
    env: EnvSource,
    asked: int | str | bytes,
    *,
    storage: str,
    study_name: str,
    timesteps: int | None = None,
    recommended: bool = False,
    config: str | Path | Mapping[str, Any] | None = None,
    overrides: Mapping[str, Any] | Iterable[str] = (),
    pruner: str | None = None,
    seeds: int = 1,
    episodes: int = 20,
    seed: int | None = None,
    out: str | Path | None = None,
    progress_bar: bool = False,
    env_kwargs: Mapping[str, Any] | None = None,
    eval_env_kwargs: Mapping[str, Any] | None = None,
    metric: str | None = None,
) -> FrozenTrial:
    """Train and score a trial from ``optuna ask``, record its result, and return it. See ``tune`` for the options.

    :param asked: the trial's number, or what ``optuna ask`` printed
    :raises UsageError: for a mistake. If the trial can be found, it is marked FAIL with the reason.
    """
    number, params = (asked, None) if isinstance(asked, int) else parse_asked(asked)
    check_values({"asked": Number(whole=True)}, {"asked": number})
    with open_queue(storage, study_name) as queue:
        trial = _find_trial(queue, number, params)
        with requeue_on_exit(queue):
            queue.attach(number)
            with sending_heartbeats(queue.database, trial._trial_id):
                # These import torch, which takes seconds, so they wait until a signal would requeue the trial.
                from sb3_ext.config.overrides import keyword_overrides
                from sb3_ext.tuning.search.request import Problem, SearchOptions
                from sb3_ext.tuning.search.search_plan import SearchPlan
                from sb3_ext.tuning.workers import objective, progress, worker

                try:
                    space = _space_of(trial)
                    options = SearchOptions(seeds=seeds, episodes=episodes, pruner=pruner, out=out)
                    given = keyword_overrides(
                        n_timesteps=timesteps, seed=seed, env_kwargs=env_kwargs, eval_env_kwargs=eval_env_kwargs
                    )
                    problem = Problem(algo, env, space, config, overrides, given, recommended, metric)
                    plan = SearchPlan(problem, options, queue, total=1)
                    plan.job(trial)
                except Exception as error:
                    # A trial with earlier work is requeued. Any other must fail, or each `ask` would return it again.
                    if not trial_attrs.is_resumed(trial):
                        queue.finish(trial, objective.failed_outcome(error, queue))
                    raise
            if pinned := [name for name in trial.params if name not in problem.space.distributions]:
                names = ", ".join(pinned)
                logger.warning("Pinned, so not taken from the trial: %s. Give `space` the --set too.", names)
                queue.set_attr(trial, trial_attrs.IGNORED, pinned)
            # If `ask` has sampled the parameters that the baseline lacked, the trial is no longer the baseline.
            if trial_attrs.is_baseline(trial) and trial.params != plan.baseline_params:
                queue.set_attr(trial, trial_attrs.BASELINE, False)
            with progress.showing_trial_progress(plan, queue, trial) if progress_bar else nullcontext():
                return worker.execute_trial(plan, trial, queue)


def parse_asked(text: str | bytes) -> tuple[int, dict[str, Any] | None]:
    expected = 'what `optuna ask` prints, such as {"number": 0, "params": {...}}'
    if not text.strip():
        raise UsageError(f"The input is empty. Pipe in {expected}.")
    data = None
    with suppress(UsageError):
        data = parse_document(text, "The input").data
        with suppress(ValueError):  # Optuna's JSON may hold Infinity, which YAML reads as a string.
            data = json.loads(text)
    match data:
        case {"number": int(number), **rest} if type(number) is int and isinstance(rest.get("params", {}), dict):
            return number, rest.get("params")  # type: ignore[return-value]
    raise UsageError(f"The input is not {expected}.")


def _find_trial(queue: TrialQueue, number: int, params: dict[str, Any] | None) -> FrozenTrial:
    trials, name = queue.database.before_work(queue.trials), queue.study.study_name
    if not 0 <= number < len(trials):
        raise UsageError(f"The study {name!r} has no trial {number}. Was it asked of another study?")
    if params is not None and params != trials[number].params:
        raise UsageError(f"Trial {number} of the study {name!r} has other parameters. Was it asked of another study?")
    return deepcopy(trials[number])


def _space_of(trial: FrozenTrial) -> Space:
    if not trial.distributions:
        raise UsageError(f'Trial {trial.number} has no parameters. Ask with --search-space "$(sb3-ext space ALGO)".')
    return Space(trial.distributions, dict.fromkeys(trial.distributions, "The asked search space"))
