"""The workers of one command: this process, and as many more as are asked for."""

import logging
import multiprocessing
import os
import pickle
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from multiprocessing.process import BaseProcess
from typing import Any

import psutil

from sb3_ext._errors import UsageError
from sb3_ext._options import Number, Rule, check_values
from sb3_ext.tuning.errors import TrialsFailedError
from sb3_ext.tuning.study.database import Database
from sb3_ext.tuning.study.definition import open_study
from sb3_ext.tuning.study.trial_queue import Ledger
from sb3_ext.tuning.workers.plan import Plan
from sb3_ext.tuning.workers.progress import showing_progress
from sb3_ext.tuning.workers.signals import handing_back, limited_to, stop_main_thread

START_METHOD = "spawn"  # A fork would inherit thread pools and CUDA's state, in no condition to be used.
_RULES: dict[str, Rule] = {
    "workers": Number(at_least=1, at_most=1024, whole=True),
    "time_limit": Number(above=0, optional=True),
}

logger = logging.getLogger("sb3_ext")


def check_crew(workers: int, time_limit: float | None) -> None:
    check_values(_RULES, {"workers": workers, "time_limit": time_limit})


def carry_out(
    plan: Plan,
    ledger: Ledger,
    workers: int,
    time_limit: float | None,
    progress_bar: bool,
    between_trials: Callable[[], None] = lambda: None,
) -> None:
    from sb3_ext.tuning.workers.worker import work  # It imports torch, which `best` needs only to run trials again.

    workers = min(workers, max(plan.total - len(plan.settled(ledger.database.patiently(ledger.trials))), 1))

    def goes_on() -> bool:
        assistants.fill_places()
        between_trials()
        return not time_is_up.is_set()

    with (
        handing_back(ledger),
        showing_progress(plan, ledger) if progress_bar else nullcontext(),
        _sharing_cores(workers),
        closing(_Assistants(plan, ledger, workers)) as assistants,
        limited_to(time_limit) as time_is_up,
    ):
        work(plan, ledger, goes_on)
    if time_is_up.is_set():
        logger.warning("The time is up. Run the command again to go on.")


class _Assistants:
    def __init__(self, plan: Plan, ledger: Ledger, workers: int) -> None:
        # These go through a pipe, where `ps` does not show the URL. The plan stays pickled until Ctrl-C is handled.
        study = ledger.database.url, ledger.study.study_name
        self._arguments = *study, pickle.dumps(plan), workers, sys.stdout is sys.stderr
        self._places = workers - 1
        self._processes: list[BaseProcess] = []

    def fill_places(self) -> None:
        """One that was killed, as by a lack of memory, is replaced. One that chose to stop is not."""
        self._processes = [each for each in self._processes if (each.exitcode or 0) >= 0]
        while len(self._processes) < self._places:
            context: Any = multiprocessing.get_context(START_METHOD)
            (process := context.Process(target=_assist, args=self._arguments)).start()
            self._processes.append(process)

    def close(self) -> None:
        for process in self._processes:
            process.terminate()  # One that has a trial saves a checkpoint, and hands the trial back.
        for process in self._processes:
            process.join()


def _assist(url: str, study_name: str, pickled_plan: bytes, workers: int, keep_stdout_clean: bool) -> None:
    if keep_stdout_clean:
        os.dup2(2, 1)
    try:
        with suppress(KeyboardInterrupt), closing(Database(url)) as database:
            from sb3_ext.tuning.workers.worker import work

            plan, ledger = pickle.loads(pickled_plan), Ledger(database, open_study(database, study_name))
            with handing_back(ledger), _sharing_cores(workers):
                threading.Thread(target=_stop_with_parent, daemon=True).start()
                work(plan, ledger)
    except (TrialsFailedError, UsageError, ConnectionError) as error:
        sys.exit(f"A worker has stopped: {error}")


def _stop_with_parent() -> None:
    if (parent := multiprocessing.parent_process()) is not None:
        parent.join()
        stop_main_thread()


@contextmanager
def _sharing_cores(workers: int) -> Iterator[None]:
    """Each library would start a thread for every core, in every worker."""
    if workers == 1:
        yield
        return
    import torch
    from threadpoolctl import threadpool_limits

    process, before = psutil.Process(), torch.get_num_threads()
    cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1
    with threadpool_limits(share := max(min(before, cores // workers), 1)):
        torch.set_num_threads(share)
        try:
            yield
        finally:
            torch.set_num_threads(before)
