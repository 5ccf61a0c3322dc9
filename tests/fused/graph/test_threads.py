"""Helper threads change no result, and stand back when the cores are busy."""

import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

from sb3_ext.fused.graph import capture, threads
from sb3_ext.fused.nn import operations
from tests.support.algorithms import (
    DISCRETE_SAC,
    DUAL_CLIP,
    HUBER_SAC,
    HUBER_TD3,
    RAINBOW,
    assert_identical,
    learned_state,
)
from tests.support.envs import TORQUE
from tests.support.kernels import Layered


@pytest.fixture
def helped_runs(monkeypatch):
    """The helpers never pause, however busy the machine is. This lists the runs that they were asked to join."""
    runs, before = [], torch.get_num_threads()
    monkeypatch.setattr(threads.Helpers, "_observe", lambda *_: runs.append(1))
    monkeypatch.setattr(threads.HELPERS, "_paused_until", 0)
    yield runs
    torch.set_num_threads(before)


@pytest.mark.parametrize(
    ("subject", "options"),
    [
        (HUBER_SAC, {}),
        (HUBER_SAC, {"use_sde": True}),
        (HUBER_TD3, {}),
        (DISCRETE_SAC, {}),
        (RAINBOW, {}),
        (DUAL_CLIP, {"n_steps": 512, "n_epochs": 1, "policy_kwargs": {"ortho_init": False}}),
    ],
    ids=str,
)
def test_the_weights_do_not_depend_on_the_number_of_threads(subject, options, helped_runs):
    networks = {"net_arch": [250, 261], "activation_fn": nn.SiLU, "features_extractor_class": Layered}
    options = options | {"batch_size": 256, "policy_kwargs": networks | options.get("policy_kwargs", {})}

    def trained(count):
        torch.set_num_threads(count)
        env = subject.env(action_space=TORQUE if subject.on_policy else None)
        return learned_state(subject.make(env, backend="fused", **options).learn(16))

    alone = trained(1)
    assert not helped_runs
    for count in (2, 3):
        assert_identical(trained(count), alone)
    assert helped_runs


def powers_are_right(seed):
    """Each product needs all of the one before it, whichever thread computed it."""
    graph, order = capture.Graph(), np.random.default_rng(seed).permutation(200)
    power = step = np.eye(200, dtype=np.float32)[order]
    for _ in range(5):
        power = operations.multiply(graph, step, power)
    for _ in range(20):
        graph.run(repeats=2)
        assert np.array_equal(power, np.linalg.matrix_power(step, 6))
        power[:] = np.nan
    return True


def test_graphs_of_several_python_threads_share_the_helpers(helped_runs):
    def with_two_threads(seed):
        torch.set_num_threads(2)
        return powers_are_right(seed)

    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(with_two_threads, range(3)))
    assert len(helped_runs) == 60


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux forks safely.")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_starts_its_own_helpers(helped_runs):
    torch.set_num_threads(2)
    powers_are_right(0)
    assert threads.HELPERS._count
    (child := multiprocessing.get_context("fork").Process(target=lambda: sys.exit(threads.HELPERS._count))).start()
    child.join()
    assert child.exitcode == 0


@pytest.mark.quick
def test_the_helpers_pause_for_longer_each_time_that_they_share_cores(monkeypatch):
    monkeypatch.setattr(threads.time, "perf_counter", lambda: 100.0)
    helpers, pauses = threads.Helpers(), []
    helpers._observe(0.2, 0.15)
    assert helpers._paused_until == 0
    for _ in range(8):
        helpers._observe(0.2, 0.13)
        pauses.append(helpers._paused_until - 100)
    assert pauses == pytest.approx([0.1, 0.2, 0.4, 0.8, 1.6, 2, 2, 2])
