"""What a user sees of a fused engine besides its results: gradients, memory and Ctrl-C."""

import copy
import gc
import signal
import threading
import time
import tracemalloc
import weakref

import numpy as np
import pytest
import torch

from tests.support.algorithms import (
    DUAL_CLIP,
    HUBER_DDPG,
    HUBER_SAC,
    HUBER_TD3,
    SUBJECTS,
    VALUE_CLIP,
    Calling,
    acting_module,
    assert_agree,
    distance,
    first_layer,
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


@pytest.mark.parametrize("subject", without(SUBJECTS, VALUE_CLIP, HUBER_DDPG), ids=str)
def test_a_replaced_engine_frees_its_memory_at_once(subject):
    """A script may load weights again and again, and a reference cycle would let the engines' memory pile up."""
    model = subject.make(backend="fused").learn(16)
    caches = (getattr(model._backend_choice.engine, name) for name in ("_graphs", "_update_graphs"))
    graphs = [weakref.ref(graph) for cache in caches for graph, *_ in cache._graphs.values()]
    gc.disable()
    try:
        model.set_parameters(copy.deepcopy(model.get_parameters()))
        model.learn(16)
        assert [reference() for reference in graphs] == [None] * max(len(graphs), 2)
    finally:
        gc.enable()


@pytest.mark.parametrize("subject", [DUAL_CLIP, HUBER_SAC], ids=str)
def test_predicting_on_large_batches_keeps_little_memory(subject):
    model = subject.make(backend="fused", policy_kwargs={"net_arch": [256, 256]})
    model.predict(VECTOR.sample())
    tracemalloc.start()
    try:
        for rows in (50_000, *range(5000, 12_000, 700)):
            model.predict(np.zeros((rows, 3)))
            assert tracemalloc.get_traced_memory()[0] < 36e6
    finally:
        tracemalloc.stop()


def test_gradients_come_back_after_a_callback_has_cleared_them():
    def clear(callback):
        cleared.append(first_layer(callback.model).weight.grad is not None)
        callback.model.actor.optimizer.zero_grad()

    cleared = []
    HUBER_SAC.make(backend="fused").learn(16, Calling(clear))
    assert cleared == [False] * 11 + [True] * 5


def test_ctrl_c_stops_training_and_leaves_a_model_that_trains_on():
    model = HUBER_TD3.make(backend="fused")
    with pytest.raises(KeyboardInterrupt):
        model.learn(10**9, Calling(lambda self: self.num_timesteps != 30 or signal.raise_signal(signal.SIGINT)))
    assert model.learn(20).num_timesteps == 20


@pytest.mark.parametrize(
    ("subject", "options"), [(DUAL_CLIP, {"n_epochs": 10**5}), (HUBER_TD3, {"gradient_steps": 10**5})], ids=str
)
def test_ctrl_c_takes_effect_within_a_second_in_a_long_update(subject, options, request):
    subject.make(backend="fused").learn(16)  # This compiles the kernels.
    model, timer = subject.make(backend="fused", **options), threading.Timer(0.3, signal.raise_signal, [signal.SIGINT])
    start = time.thread_time()  # Not the wall clock, which a busy machine would stretch.
    gc.disable()  # Hypothesis has a callback for each collection, which would swallow the exception.
    request.addfinalizer(gc.enable)
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        model.learn(16)
    assert time.thread_time() - start < 1.3
