"""The exceptions that end a trial or a worker early."""


class TrialsFailedError(RuntimeError):
    """Trials failed, and the work is not complete. The study holds the traceback of each."""


class SupersededError(Exception):
    """Another process ended this worker's trial, because the worker seemed dead or a user ran ``optuna tell``."""
