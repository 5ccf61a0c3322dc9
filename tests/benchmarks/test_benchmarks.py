"""The benchmark measures what its tables say."""

import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import sb3_ext
from benchmarks.collection import TransitionCounter
from benchmarks.everyday import EPISODE_LENGTH, FixedLength
from benchmarks.processor import processor_name
from benchmarks.worker import Worker, require_imported_from
from tests.support import ROOT


@pytest.mark.skipif(sys.platform == "win32", reason="the benchmark does not run there")
def test_peak_memory_is_not_that_of_the_parent():
    program = "from benchmarks.footprint import peak_megabytes; print(peak_megabytes())"
    # This process has imported torch, and so holds several times as much.
    assert 1 < float(subprocess.check_output([sys.executable, "-c", program], cwd=ROOT)) < 100


@pytest.mark.quick
def test_a_workers_threads_are_not_those_of_the_shell(monkeypatch):
    started = {}
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("NUMBA_NUM_THREADS", "1")
    monkeypatch.setattr(subprocess, "Popen", lambda _, **options: started.update(options))
    Worker(threads=2)
    assert started["env"]["OMP_NUM_THREADS"] == "2"
    assert "NUMBA_NUM_THREADS" not in started["env"]


def test_a_worker_refuses_to_time_another_copy_of_the_package(tmp_path):
    require_imported_from(Path(sb3_ext.__file__).parent.parent)
    with pytest.raises(RuntimeError, match="was imported from"):
        require_imported_from(tmp_path)


def test_the_cpu_is_named_with_its_family_and_model(tmp_path):
    (path := tmp_path / "cpuinfo").write_text(
        "vendor_id\t: AuthenticAMD\ncpu family\t: 23\nmodel\t\t: 49\nmodel name\t: AMD EPYC\n\nprocessor\t: 1\n"
    )
    assert processor_name(path) == "AMD EPYC (AuthenticAMD, family 23, model 49)"


def test_reset_steps_do_not_count_as_transitions():
    envs = gymnasium.make_vec("CartPole-v1", 4, vectorization_mode="vector_entry_point")
    counter = TransitionCounter(envs)
    envs.reset(seed=0)
    # CartPole pays 1 for each real transition, and nothing for a reset step.
    rewards = sum(envs.step(np.zeros(4, int))[1].sum() for _ in range(50))
    assert counter.count == rewards < 4 * 50


def test_an_evaluation_episode_outlasts_the_envs_own_episodes():
    env = FixedLength(gymnasium.make("CartPole-v1"))
    env.reset(seed=0)
    assert [any(env.step(0)[2:4]) for _ in range(EPISODE_LENGTH)] == [False] * (EPISODE_LENGTH - 1) + [True]
