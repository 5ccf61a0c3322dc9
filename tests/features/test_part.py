"""A part belongs to one model, and does not keep it alive."""

import copy
import gc
import weakref

import cloudpickle
import pytest
from stable_baselines3.common.logger import Logger

from tests.support.algorithms import DQFD, DUAL_CLIP, HUBER_TD3, RECURRENT, logs

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda model: cloudpickle.loads(cloudpickle.dumps(model))]
)
def test_a_copy_of_a_model_trains_by_its_own_buffer_and_options(duplicate, backend):
    original = HUBER_TD3.make(backend=backend, rnd_coef=1.0, huber_delta=1).learn(16)
    del original._logger  # A logger's open files cannot be copied.
    model = duplicate(original)
    model.replay_buffer, model.rnd_coef = copy.deepcopy(original.replay_buffer), 0
    model.replay_buffer.rewards[:] = 1000
    model.set_logger(Logger(None, []))
    model.train(1)
    assert logs(model)["train/critic_loss"] == pytest.approx(2000, rel=0.01)
    assert "train/rnd_bonus" not in logs(model)
    assert original._rnd.enabled


@pytest.mark.parametrize("subject", [DUAL_CLIP, HUBER_TD3, DQFD, RECURRENT], ids=str)
def test_deleting_a_model_frees_it_without_the_garbage_collector(subject):
    gc.disable()
    try:
        model = weakref.ref(subject.make(backend="torch", rnd_coef=1.0))
        assert model() is None
    finally:
        gc.enable()
