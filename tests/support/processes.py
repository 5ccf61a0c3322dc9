"""Real processes that start in milliseconds: each is forked from a server that has imported everything."""

import multiprocessing
import os
import sys
import tempfile
import time
from pathlib import Path

from tests.support import ROOT

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.support.preloaded"])
_TIMEOUT = 120
# The server starts in a test's scratch folder, and must find this package from there.
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.getenv("PYTHONPATH")]))


def _child(function, arguments, folder, environment, out, err):
    os.chdir(folder)
    os.environ.update(environment)
    for descriptor, path in ((1, out), (2, err)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), descriptor)
    function(*arguments)


def run_command(*words):
    from sb3_ext.cli import main

    sys.argv = ["sb3-ext", *words]
    main()


class Process:
    """Calls a module-level function in a process of its own, in the working folder."""

    def __init__(self, function, *arguments, environment=None):
        self._files = [tempfile.NamedTemporaryFile() for _ in range(2)]  # noqa: SIM115
        context = Path.cwd(), environment or {}, *(file.name for file in self._files)
        self._process = _CONTEXT.Process(target=_child, args=(function, arguments, *context))
        self._process.start()

    @classmethod
    def command(cls, line, **options):
        return cls(run_command, *line.split(), **options)

    @property
    def out(self):
        return Path(self._files[0].name).read_text()

    @property
    def err(self):
        return Path(self._files[1].name).read_text()

    def send(self, signal):
        os.kill(self._process.pid, signal)

    def wait_for(self, condition):
        deadline = time.monotonic() + _TIMEOUT
        while not condition():
            assert self._process.is_alive() or condition(), self.err
            assert time.monotonic() < deadline, self.err
            time.sleep(0.005)

    def wait(self):
        """Return the exit status, which is minus the signal's number if a signal killed the process."""
        self._process.join(_TIMEOUT)
        if self._process.is_alive():
            self._process.kill()
            raise AssertionError(f"the process did not end:\n{self.err}")
        return self._process.exitcode
