"""How a trial or a worker ends early."""


class TrialsFailedError(RuntimeError):
    """Trials failed, and the work is not complete. The study holds the traceback of each."""


class SupersededError(Exception):
    """Another process ended this worker's trial: it took the worker for dead, or a user told a result."""
