"""What a user sees of a fused engine besides its results: gradients, threads and Ctrl-C."""

import signal
import threading
import time

import pytest
import threadpoolctl
import torch

from tests.support.algorithms import (
    DUAL_CLIP,
    HUBER_DDPG,
    HUBER_TD3,
    SUBJECTS,
    VALUE_CLIP,
    Calling,
    acting_module,
    assert_agree,
    distance,
    weights,
    without,
)
from tests.support.envs import VECTOR


@pytest.mark.parametrize("subject", without(SUBJECTS, VALUE_CLIP, HUBER_DDPG), ids=str)
def test_gradients_are_left_for_callbacks(subject):
    def gradients(backend):
        return [weight.grad for weight in acting_module(subject.make(backend=backend).learn(16)).parameters()]

    assert_agree(gradients("fused"), gradients("torch"))


@pytest.mark.parametrize("subject", without(SUBJECTS, VALUE_CLIP, HUBER_DDPG), ids=str)
def test_predicting_in_inference_mode_does_not_break_training(subject):
    model = subject.make()
    with torch.inference_mode():
        model.predict(VECTOR.sample())
    before = weights(model)
    assert distance(weights(model.learn(16)), before) > 0


def test_blas_has_one_thread_while_training_and_its_own_number_after():
    def threads():
        return [pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"]

    model, during = DUAL_CLIP.make(backend="fused"), []
    with threadpoolctl.threadpool_limits(2, user_api="blas"):
        before = threads()  # A library may bring a BLAS that has no threads.
        model.learn(1, Calling(rollout_end=lambda _: during.extend(threads())))
        assert during.count(1) > before.count(1)
        assert threads() == before


def test_ctrl_c_stops_training_and_leaves_a_model_that_trains_on():
    model = HUBER_TD3.make(backend="fused")
    with pytest.raises(KeyboardInterrupt):
        model.learn(10**9, Calling(lambda self: self.num_timesteps != 30 or signal.raise_signal(signal.SIGINT)))
    assert model.learn(20).num_timesteps == 20


@pytest.mark.parametrize(
    ("subject", "options"), [(DUAL_CLIP, {"n_epochs": 10**5}), (HUBER_TD3, {"gradient_steps": 10**5})], ids=str
)
def test_ctrl_c_takes_effect_within_a_second_in_a_long_update(subject, options):
    model, timer = subject.make(backend="fused", **options), threading.Timer(0.3, signal.raise_signal, [signal.SIGINT])
    start = time.thread_time()  # Not the wall clock, which a busy machine would stretch.
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        model.learn(10**9)
    assert time.thread_time() - start < 1.3
