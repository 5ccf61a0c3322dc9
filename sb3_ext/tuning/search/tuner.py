"""Tuning with our own workers."""

import logging
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

import optuna

from sb3_ext._options import COUNT, check_values
from sb3_ext.config.env_ids import without_module
from sb3_ext.config.loading import Overrides
from sb3_ext.tuning.search.search_plan import Request, Search
from sb3_ext.tuning.space.space_files import load_space
from sb3_ext.tuning.study import trial_attrs
from sb3_ext.tuning.study.database import DEFAULT_STORAGE, Database
from sb3_ext.tuning.study.definition import check_name, open_study
from sb3_ext.tuning.study.trial_queue import Ledger
from sb3_ext.tuning.workers.pool import carry_out, check_crew

logger = logging.getLogger("sb3_ext")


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
    """Create or continue a study, and return it. Ctrl-C and SIGTERM hand the running trials back, and then raise.

    :param storage: ``sqlite:///FILE``, or a PostgreSQL URL
    :param study_name: by default ``ALGO_ENV``
    :param trials: how many complete and pruned trials the study is to have in all
    :param workers: processes on this machine. With more than one, call this under ``if __name__ == "__main__"``.
    :param time_limit: seconds after which the running trials save a checkpoint and go back in the queue
    :param timesteps: of each run, in place of the config's ``n_timesteps``
    :param config: the file that is tried first, and that gives all that is not tuned; by default the shipped one
    :param overrides: changes to it, as for ``train``. These settings are pinned, and so not tuned.
    :param space: a space file; by default the shipped one
    :param sampler: ``"tpe"``, ``"gp"`` or ``"random"``; by default the study's last, or else the first of these
    :param pruner: ``"median"``, ``"hyperband"`` or ``"none"``; likewise
    :param seeds: runs in each trial, whose value is the mean of their scores
    :param episodes: for scoring each run's final policy
    :param seed: from which the sampler's seeds and the runs' are drawn; by default the config's, or a random one
    :param out: where the study's folder of runs is made; by default ``runs``
    :raises UsageError: for a mistake in any of these, or if they differ from the study's terms
    :raises TrialsFailedError: if three trials in a row fail
    """
    check_values({"trials": COUNT}, {"trials": trials})
    check_crew(workers, time_limit)
    request = Request.checked(
        algo,
        env,
        load_space(algo, space),
        config=config,
        overrides=overrides if isinstance(overrides, Mapping | str) else list(overrides),
        timesteps=timesteps,
        seeds=seeds,
        episodes=episodes,
        seed=seed,
        sampler=sampler,
        pruner=pruner,
        out=out,
    )
    check_name(name := f"{request.base.algorithm.name}_{without_module(env)}" if study_name is None else study_name)
    with closing(Database(storage, create=True)) as database:
        study = open_study(database, name, create=True)
        search = Search(request, database, study, trials)
        if progress_bar:
            logger.warning("Tuning the study %r in %s, with runs in %s.", name, database.shown, search.folder)
        carry_out(search, ledger := Ledger(database, study), workers, time_limit, progress_bar)
        settled = search.settled(database.patiently(ledger.trials))
    if len(settled) >= trials and not any(map(trial_attrs.is_baseline, settled)):
        logger.warning("The config as it stands has no score, and may beat every trial. Raise --trials to try it.")
    return study
