"""When a session saves, stops, and refuses a checkpoint."""

import signal
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from sb3_ext import Restorable, UsageError, learn_resumably
from sb3_ext.resuming import session
from sb3_ext.resuming.store import Store
from tests.support.algorithms import DOUBLE_DQN, DUAL_CLIP, Calling, assert_identical, learned_state
from tests.support.registered import Paying
from tests.support.resuming import interrupting


@pytest.mark.quick
def test_a_finished_training_is_only_restored_and_the_env_is_left_as_it_was():
    first = learn_resumably(DOUBLE_DQN.make(Paying()), 40, "checkpoints", Calling(lambda self: self.n_calls < 30))
    again = learn_resumably(DOUBLE_DQN.make(Paying()), 40, "checkpoints")
    assert_identical(learned_state(again), learned_state(first))
    assert again.num_timesteps == 30
    assert not again.env.env_is_wrapped(Restorable)[0]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.quick
def test_a_signal_in_the_last_rollout_is_not_swallowed():
    with pytest.raises(SystemExit) as stopped:
        learn_resumably(DUAL_CLIP.make(), 16, "checkpoints", lambda *_: not signal.raise_signal(signal.SIGTERM))
    assert stopped.value.code == 143
    assert Store(Path("checkpoints")).newest().header["finished"]


@pytest.mark.quick
@pytest.mark.parametrize(
    ("change", "total", "message"),
    [
        ({"gamma": 0.5}, 16, "gamma was 0.99 and is now 0.5"),
        ({"learning_rate": lambda left: 3e-4 * left}, 16, "learning_rate was"),
        ({"policy_kwargs": {"net_arch": [4]}}, 16, "network sizes was"),
        ({}, 32, "total_timesteps was 16"),
    ],
)
def test_a_changed_program_is_not_silently_given_the_old_settings(change, total, message):
    learn_resumably(DUAL_CLIP.make(), 16, "checkpoints")
    with pytest.raises(UsageError, match=message):
        learn_resumably(DUAL_CLIP.make(**change), total, "checkpoints")


@pytest.mark.quick
def test_another_backend_resumes_with_a_warning(caplog):
    with pytest.raises(KeyboardInterrupt):
        learn_resumably(interrupting(DUAL_CLIP.make(Paying()), 5), 32, "checkpoints")
    assert learn_resumably(DUAL_CLIP.make(Paying(), backend="torch"), 32, "checkpoints").num_timesteps == 32
    assert "backend was 'fused' and is now 'torch'" in caplog.text


@pytest.mark.parametrize(("seconds_to_write", "count"), [(0, 100), (4, 6)])
def test_the_automatic_interval_keeps_to_its_share_of_the_time(monkeypatch, seconds_to_write, count):
    clock, writes = SimpleNamespace(now=0), []
    monkeypatch.setattr(session, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(Store, "write", lambda *_: writes.append(setattr(clock, "now", clock.now + seconds_to_write)))
    second = Calling(lambda _: setattr(clock, "now", clock.now + 1))
    learn_resumably(DOUBLE_DQN.make(Paying(), learning_starts=10**6, stats_window_size=1), 1000, "checkpoints", second)
    assert len(writes) in (count, count + 1)


def test_numpy_scalars_train_as_pythons_numbers_do():
    def make():
        return DUAL_CLIP.make(Paying(), learning_rate=lambda left: 0.003 * left)

    with pytest.raises(KeyboardInterrupt):
        learn_resumably(interrupting(make(), 5), np.float32(48), "checkpoints", checkpoint_interval=np.int8(0))
    resumed = learn_resumably(make(), np.int64(48), "checkpoints", checkpoint_interval=np.float32(1.5))
    assert_identical(learned_state(resumed), learned_state(make().learn(48)))
