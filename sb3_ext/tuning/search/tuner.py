"""Running a search with our own workers."""

import logging
from pathlib import Path

import optuna

from sb3_ext._options import COUNT, check_values
from sb3_ext.config.env_ids import without_module
from sb3_ext.config.loading import Overrides
from sb3_ext.tuning.arguments import taking_numpy_scalars
from sb3_ext.tuning.search.request import Problem, SearchOptions
from sb3_ext.tuning.search.search_plan import SearchPlan
from sb3_ext.tuning.space.space_files import load_space
from sb3_ext.tuning.study import trial_attrs
from sb3_ext.tuning.study.database import DEFAULT_STORAGE
from sb3_ext.tuning.study.definition import check_study_name, open_queue
from sb3_ext.tuning.workers.pool import check_pool_options, run_workers

logger = logging.getLogger("sb3_ext")


@taking_numpy_scalars
def tune(
    algo: str,
    env: str,
    *,
    storage: str = DEFAULT_STORAGE,
    study_name: str | None = None,
    trials: int = 50,
    workers: int = 1,
    time_limit: float | None = None,
    timesteps: int | None = None,
    recommended: bool = False,
    config: str | Path | None = None,
    overrides: Overrides = (),
    space: str | Path | None = None,
    sampler: str | None = None,
    pruner: str | None = None,
    seeds: int = 1,
    episodes: int = 20,
    seed: int | None = None,
    out: str | Path | None = None,
    progress_bar: bool = False,
) -> optuna.Study:
    """Create or continue a study, and return it. Ctrl-C and SIGTERM requeue the running trials, and then raise.

    :param storage: ``sqlite:///FILE``, or a PostgreSQL URL
    :param study_name: by default ``ALGO_ENV``
    :param trials: how many complete and pruned trials the study should have in total
    :param workers: processes on this machine. With more than one, call this under ``if __name__ == "__main__"``.
    :param time_limit: seconds after which the running trials save a checkpoint and go back in the queue
    :param timesteps: the length of each run, in place of the config's ``n_timesteps``
    :param recommended: start from the algorithm's recipe, as for ``train``. The default space then lies around it.
    :param config: the config that is tried first and supplies all untuned settings; by default the shipped one
    :param overrides: changes to the config, as for ``train``. These settings are pinned, and so not tuned.
    :param space: a space file; by default the shipped one
    :param sampler: ``"tpe"``, ``"gp"`` or ``"random"``; by default the study's last one, or ``"tpe"``
    :param pruner: ``"median"``, ``"hyperband"`` or ``"none"``; by default the study's last one, or ``"median"``
    :param seeds: the number of runs in each trial. The trial's value is the mean of their scores
    :param episodes: the number of episodes that score each run's final policy
    :param seed: the source of the sampler's and the runs' seeds; by default the config's, or a random one
    :param out: where the study's folder of runs is made; by default ``runs``
    :raises UsageError: for a mistake in an argument, or if one differs from what the study was created with
    :raises TrialsFailedError: if three trials in a row fail
    """
    check_values({"trials": COUNT}, {"trials": trials})
    check_pool_options(workers, time_limit)
    unpinned = load_space(algo, space, recommended)
    options = SearchOptions(seeds=seeds, episodes=episodes, sampler=sampler, pruner=pruner, out=out)
    problem = Problem(algo, env, unpinned, config, overrides, timesteps, seed, recommended)
    check_study_name(
        name := f"{problem.base.algorithm.name}_{without_module(env)}" if study_name is None else study_name
    )
    with open_queue(storage, name, create=True) as queue:
        plan = SearchPlan(problem, options, queue, trials)
        if progress_bar:
            logger.warning("Tuning the study %r in %s, with runs in %s.", name, queue.database.name, plan.folder)
        run_workers(plan, queue, workers, time_limit, progress_bar)
        counted = plan.counted(queue.trials_with_retries())
    if len(counted) >= trials and not any(map(trial_attrs.is_baseline, counted)):
        logger.warning("The config as it stands has no score, and may beat every trial. Raise --trials to try it.")
    return queue.study
