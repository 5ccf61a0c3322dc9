"""The pool of workers of one command: this process, and any further processes that ``workers`` asks for."""

import inspect
import logging
import multiprocessing
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from multiprocessing import connection
from multiprocessing.process import BaseProcess
from typing import Any

from sb3_ext._errors import UsageError
from sb3_ext._options import Number, Rule, check_values
from sb3_ext.config.packing import pack, unpack
from sb3_ext.runs.env_processes import hiding_script, usable_cores
from sb3_ext.tuning.errors import TrialsFailedError
from sb3_ext.tuning.study.definition import open_queue
from sb3_ext.tuning.study.trial_queue import TrialQueue
from sb3_ext.tuning.workers.plan import Plan
from sb3_ext.tuning.workers.progress import showing_progress
from sb3_ext.tuning.workers.signals import requeue_on_exit, stop_main_thread, time_limited

START_METHOD = "spawn"  # A forked process would inherit thread pools and CUDA state that it cannot use.
_TERMINATE_KILLS = sys.platform == "win32"
_RULES: dict[str, Rule] = {
    "workers": Number(at_least=1, at_most=1024, whole=True),
    "time_limit": Number(above=0, optional=True),
}

logger = logging.getLogger("sb3_ext")


def check_pool_options(workers: int, time_limit: float | None) -> None:
    check_values(_RULES, {"workers": workers, "time_limit": time_limit})


def run_workers(
    plan: Plan,
    queue: TrialQueue,
    workers: int,
    time_limit: float | None,
    progress_bar: bool,
    between_trials: Callable[[], None] = lambda: None,
) -> None:
    from sb3_ext.tuning.workers.worker import run_worker  # This imports torch, which `best` needs only for reruns.

    workers = min(workers, max(plan.total - len(plan.counted(queue.trials_with_retries())), 1))

    def should_continue() -> bool:
        extra_workers.start_missing()
        between_trials()
        return not time_is_up.is_set()

    with (
        requeue_on_exit(queue),
        showing_progress(plan, queue) if progress_bar else nullcontext(),
        _sharing_cores(workers),
        closing(_ExtraWorkers(plan, queue, workers)) as extra_workers,
        time_limited(time_limit) as time_is_up,
    ):
        run_worker(plan, queue, should_continue)
    if time_is_up.is_set():
        logger.warning("The time is up. Run the command again to go on.")


class _ExtraWorkers:
    def __init__(self, plan: Plan, queue: TrialQueue, workers: int) -> None:
        # The arguments go through a pipe, so `ps` does not show the URL. The plan is unpickled only
        # once the worker handles Ctrl-C.
        study = queue.database.url, queue.study.study_name
        self._pipe = multiprocessing.Pipe(duplex=False)
        self._runs_script = _is_script_guarded()
        packed = pack(plan, runs_script=self._runs_script) if workers > 1 else b""
        self._arguments = *study, packed, workers, sys.stdout is sys.stderr, self._pipe[0]
        self._count = workers - 1
        self._processes: list[BaseProcess] = []

    def start_missing(self) -> None:
        """Start the workers, and replace any that was killed, as for lack of memory, but none that exited."""
        self._processes = [each for each in self._processes if (each.exitcode or 0) >= 0]
        while len(self._processes) < self._count:
            context: Any = multiprocessing.get_context(START_METHOD)
            with nullcontext() if self._runs_script else hiding_script():
                (process := context.Process(target=_worker_main, args=self._arguments)).start()
            self._processes.append(process)

    def close(self) -> None:
        """Stop the workers. One with a trial saves a checkpoint, and puts the trial back in the queue."""
        if _TERMINATE_KILLS:
            self._pipe[1].send(None)  # No worker reads it, so all of them see it.
            self._pipe[1].close()
        else:  # A signal also reaches a worker that is still starting, or is asleep.
            for process in self._processes:
                process.terminate()
        for process in self._processes:
            process.join()
        for end in self._pipe:
            end.close()


def _is_script_guarded() -> bool:
    """A worker imports the script, for what that sets up, unless importing it would start the whole script again."""
    with suppress(OSError, TypeError):
        return re.search(r"__name__\s*(==|in\b)|==\s*__name__", inspect.getsource(sys.modules["__main__"])) is not None
    return False


def _worker_main(
    url: str, study_name: str, pickled_plan: bytes, workers: int, keep_stdout_clean: bool, pipe: Any
) -> None:
    if keep_stdout_clean:
        os.dup2(2, 1)
    try:
        with suppress(KeyboardInterrupt), open_queue(url, study_name, is_known=True) as queue:
            from sb3_ext.tuning.workers.worker import run_worker

            plan = unpack(pickled_plan)
            with requeue_on_exit(queue), _sharing_cores(workers):
                threading.Thread(target=_stop_with_parent, args=[pipe], daemon=True).start()
                run_worker(plan, queue)
    except (TrialsFailedError, UsageError, ConnectionError) as error:
        sys.exit(f"A worker has stopped: {error}")


def _stop_with_parent(pipe: Any) -> None:
    """Stop when the command dies, or asks for it through the pipe."""
    if (parent := multiprocessing.parent_process()) is not None:
        connection.wait([parent.sentinel, pipe])
        stop_main_thread()


@contextmanager
def _sharing_cores(workers: int) -> Iterator[None]:
    """Divide the cores among the workers. Otherwise each library in each worker starts a thread for every core."""
    if workers == 1:
        yield
        return
    import torch
    from threadpoolctl import threadpool_limits

    before = torch.get_num_threads()
    with threadpool_limits(share := max(min(before, usable_cores() // workers), 1)):
        torch.set_num_threads(share)
        try:
            yield
        finally:
            torch.set_num_threads(before)
