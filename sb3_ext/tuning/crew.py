"""The workers of one command: this process, and as many more as are asked for."""

import logging
import multiprocessing
import os
import pickle
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

import psutil

from sb3_ext._errors import UsageError
from sb3_ext._options import Number, Rule, check_values
from sb3_ext.tuning.database import Database
from sb3_ext.tuning.definitions import open_study
from sb3_ext.tuning.errors import TrialsFailedError
from sb3_ext.tuning.ledger import Ledger
from sb3_ext.tuning.plans import Plan
from sb3_ext.tuning.stopping import handing_back, limited_to, stop_main_thread

START_METHOD = "spawn"  # A fork would inherit thread pools and CUDA's state, in no condition to be used.
_RULES: dict[str, Rule] = {
    "workers": Number(at_least=1, at_most=1024, whole=True),
    "time_limit": Number(above=0, optional=True),
}

logger = logging.getLogger("sb3_ext")


def check_crew(workers: int, time_limit: float | None) -> None:
    check_values(_RULES, {"workers": workers, "time_limit": time_limit})


def carry_out(plan: Plan, ledger: Ledger, workers: int, time_limit: float | None, progress_bar: bool) -> None:
    from sb3_ext.tuning.watching import showing_progress
    from sb3_ext.tuning.worker import work

    workers = min(workers, max(plan.total - len(plan.settled(ledger.database.patiently(ledger.trials))), 1))
    with ExitStack() as stack:
        stack.enter_context(handing_back(ledger))
        if progress_bar:
            stack.enter_context(showing_progress(plan, ledger))
        stack.enter_context(_sharing_cores(workers))
        stack.enter_context(_assistants(plan, ledger, workers))
        time_is_up = stack.enter_context(limited_to(time_limit))
        work(plan, ledger, time_is_up)
    if time_is_up.is_set():
        logger.warning("The time is up. Run the command again to go on.")


@contextmanager
def _assistants(plan: Plan, ledger: Ledger, workers: int) -> Iterator[None]:
    # The URL goes through a pipe, where `ps` does not show it. The plan is opened later, since that imports torch.
    arguments = ledger.database.url, ledger.study.study_name, pickle.dumps(plan), workers, sys.stdout is sys.stderr
    context = multiprocessing.get_context(START_METHOD)
    started = []
    try:
        for _ in range(workers - 1):
            (process := context.Process(target=_assist, args=arguments)).start()  # type: ignore[attr-defined]
            started.append(process)
        yield
    finally:
        for process in started:
            process.terminate()  # One that has a trial saves a checkpoint, and hands the trial back.
        for process in started:
            process.join()


def _assist(url: str, study_name: str, pickled_plan: bytes, workers: int, keep_stdout_clean: bool) -> None:
    if keep_stdout_clean:
        os.dup2(2, 1)
    try:
        with suppress(KeyboardInterrupt), closing(Database(url)) as database:
            from sb3_ext.tuning.worker import work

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
