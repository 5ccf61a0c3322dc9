"""A worker's handling of SIGTERM."""

import signal
import time
import weakref
from unittest.mock import Mock

import pytest

from sb3_ext.tuning.workers.signals import requeue_on_exit


def _signal_within_a_finaliser(queue):
    with requeue_on_exit(queue):
        weakref.finalize(set(), signal.raise_signal, signal.SIGTERM)
        for _ in range(3000):
            time.sleep(0.01)


@pytest.mark.quick
def test_a_signal_that_arrives_within_a_finaliser_is_neither_lost_nor_printed(capsys):
    with pytest.raises(SystemExit, match="143"):
        _signal_within_a_finaliser(queue := Mock())
    assert queue.requeue.called
    assert not capsys.readouterr().err
