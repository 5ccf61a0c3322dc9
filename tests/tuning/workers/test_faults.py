"""Workers as real processes: many at once, signalled and killed."""

import json
import os
import signal
import sys
import time
from contextlib import suppress
from multiprocessing.process import BaseProcess

import optuna
import psutil
import pytest
from optuna.storages import RetryHeartbeatStaleTrialCallback

from sb3_ext import Agent
from sb3_ext.tuning import run_trial, search_space
from sb3_ext.tuning.study import database
from sb3_ext.tuning.workers import pool
from tests.support.algorithms import assert_identical, weights
from tests.support.processes import Process, run_command
from tests.support.studies import (
    ENV,
    NAME,
    STORAGE,
    TUNE,
    load,
    move_to_another_machine,
    paused_pids,
    run_folders,
    sql,
    start_paused,
    states,
    trials,
    unpause,
    write_files,
)

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="these send POSIX signals")
NOISY_TUNE = f"{TUNE} --seed 0 --set env_kwargs.noise=1 --set checkpoint_interval=0"


def resumed_at(run):
    return [resume["timesteps"] for resume in json.loads((run / "run.json").read_text())["resumes"]]


def _run_fast(*words):
    database.HEARTBEAT_SECONDS, pool.START_METHOD = 0.02, "fork"
    run_command(*words)


def start_fast(line, **options):
    """Start a command with frequent heartbeats, whose extra workers are forked and so need not import anything."""
    return Process(_run_fast, *line.split(), **options)


def test_eight_workers_start_at_once_on_a_new_file_and_meet_the_total_exactly():
    workers = [Process.command(f"{TUNE} --trials 11 --seed 0", environment={"PAUSE": "1"}) for _ in range(8)]
    workers[0].wait_for(lambda: len(paused_pids()) == 8)
    assert states() == ["RUNNING"] * 8
    unpause()
    assert [worker.wait() for worker in workers] == [0] * 8
    assert len(states()) == 11
    assert set(states()) <= {"COMPLETE", "PRUNED"}
    assert len({each.params["env_kwargs.reward"] for each in trials()}) == 11
    assert sum("baseline" in each.user_attrs for each in trials()) == 1


def test_workers_are_processes_that_share_the_study():
    command = start_paused(f"{TUNE} --trials 3 --workers 2", count=2)
    unpause()
    assert command.wait() == 0, command.err
    assert states() == ["COMPLETE"] * 3
    assert len(command.out.splitlines()) == 1
    assert not any(map(psutil.pid_exists, paused_pids()))


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
def test_a_killed_workers_trial_goes_on_from_its_checkpoint_and_uses_no_budget(command):
    worker = start_paused(f"{NOISY_TUNE} --trials 2")
    worker.send(signal.SIGKILL)
    worker.wait()
    assert "The worker of trial 0 died" in command(f"{NOISY_TUNE} --trials 2").err
    assert states() == ["FAIL", "COMPLETE", "COMPLETE"]
    assert RetryHeartbeatStaleTrialCallback.retried_trial_number(trials()[1]) == 0
    run = run_folders()[0]
    assert resumed_at(run) == [20]
    command(f"{NOISY_TUNE} --trials 1 --study-name unbroken --out unbroken")
    assert trials()[1].intermediate_values == trials("unbroken")[0].intermediate_values
    assert_identical(*(weights(Agent.load(each).model) for each in (run, *run_folders("unbroken"))))


def test_a_killed_baseline_is_retried_before_trials_that_were_queued_earlier(command):
    optuna.create_study(storage=STORAGE, study_name=NAME, direction="maximize").enqueue_trial(
        {"env_kwargs.reward": 0.1}
    )
    worker = start_paused(f"{TUNE} --trials 1")
    worker.send(signal.SIGKILL)
    worker.wait()
    command(f"{TUNE} --trials 1")
    assert [each.value for each in trials()] == [None, None, 0.5]


def test_a_command_replaces_a_worker_of_its_own_that_is_killed():
    process = start_paused(f"{TUNE} --trials 4 --workers 2", 2, start_fast)
    first, second = map(psutil.Process, paused_pids())
    parent, victim = (first, second) if second.ppid() == first.pid else (second, first)
    victim.kill()
    process.wait_for(lambda: not _is_alive(victim))
    unpause()
    process.wait_for(lambda: any(child != victim for child in parent.children()))
    assert process.wait() == 0, process.err
    assert sorted(states()) == ["COMPLETE"] * 4 + ["FAIL"]


def test_a_worker_elsewhere_waits_for_the_heartbeat_to_lapse_and_starts_the_trial_again():
    worker = start_paused(f"{NOISY_TUNE} --trials 2")
    worker.send(signal.SIGKILL)
    worker.wait()
    move_to_another_machine(heartbeat_age=-3600)
    other = Process.command(f"{NOISY_TUNE} --trials 2 --out elsewhere")
    other.wait_for(lambda: sql("SELECT state FROM trials") == [("RUNNING",), ("COMPLETE",)])
    move_to_another_machine(heartbeat_age=3600)
    assert other.wait() == 0, other.err
    assert states() == ["FAIL", "COMPLETE", "COMPLETE"]
    (first,), again = run_folders(), run_folders("elsewhere")[0]
    assert (again.name, resumed_at(again)) == (first.name, [])


def test_a_live_worker_that_was_presumed_dead_gives_up_its_trial():
    slow = start_paused(f"{NOISY_TUNE} --trials 1", start=start_fast)
    slow.wait_for(lambda: sql("SELECT count(*) FROM trial_intermediate_values") == [(2,)])
    # The trigger discards heartbeats, as if the worker's network were down.
    beat = "UPDATE ON trial_heartbeats WHEN new.heartbeat > '2001'"
    sql(f"CREATE TRIGGER drop_heartbeats BEFORE {beat} BEGIN SELECT RAISE(IGNORE); END")
    sql("UPDATE trial_heartbeats SET heartbeat = '2000-01-01 00:00:00'")
    other = Process.command(f"{NOISY_TUNE} --trials 1")
    other.wait_for(lambda: "Waiting for another process" in other.err)
    unpause()
    assert (slow.wait(), other.wait()) == (0, 0)
    assert "was ended by another process" in slow.err
    assert states() == ["FAIL", "COMPLETE"]


def test_a_trial_that_kills_every_worker_is_given_up(command):
    write_files("env_kwargs.fault: [null, kill]")
    command(f"{TUNE} --trials 1")
    for fault in ("kill", None):
        load().enqueue_trial({"env_kwargs.fault": fault})
    assert [Process.command(f"{TUNE} --trials 3").wait() for _ in range(4)] == [-signal.SIGKILL] * 4
    assert "so it is given up" in command(f"{TUNE} --trials 2").err
    assert states() == ["COMPLETE", "FAIL", "COMPLETE", "FAIL", "FAIL", "FAIL"]


@pytest.mark.parametrize(("number", "workers"), [(signal.SIGTERM, 1), (signal.SIGINT, 1), (signal.SIGTERM, 2)])
def test_a_signal_saves_a_checkpoint_and_leaves_nothing_running(command, number, workers):
    line = f"{TUNE} --trials 2 --timesteps 400 --set eval_freq=0"
    process = start_paused(f"{line} --workers {workers}", workers, start_fast)
    for pid in paused_pids():
        os.kill(pid, number)
    process.wait_for(lambda: process.err.count("Stopping after this rollout") == workers)
    unpause()
    assert process.wait() == 128 + number
    assert states() == ["WAITING"] * workers
    assert "Traceback" not in process.err
    command(line)
    assert states() == ["COMPLETE"] * 2
    assert [resumed_at(run) for run in run_folders()][:workers] == [[25]] * workers


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_no_worker_outlives_its_command(number):
    process = start_paused(f"{TUNE} --timesteps 1e9 --workers 2", 2, start_fast)
    workers = list(map(psutil.Process, paused_pids()))
    unpause()
    process.send(number)
    process.wait()
    deadline = time.monotonic() + 120
    while any(map(_is_alive, workers)):
        assert time.monotonic() < deadline, process.err
        time.sleep(0.01)
    assert "RUNNING" not in states()


def _run_as_on_windows(*words):
    pool._TERMINATE_KILLS, BaseProcess.terminate = True, BaseProcess.kill
    _run_fast(*words)


def test_workers_hand_their_trials_back_where_terminate_would_kill_them():
    def start(line, **options):
        return Process(_run_as_on_windows, *line.split(), **options)

    process = start_paused(f"{TUNE} --timesteps 1e9 --workers 2", 2, start)
    unpause()
    process.send(signal.SIGTERM)
    assert process.wait() == 128 + signal.SIGTERM
    assert states() == ["WAITING"] * 2
    assert [bool(list(run.glob("checkpoints/*.ckpt"))) for run in run_folders()] == [True] * 2


def _is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def _attached(number):
    database.HEARTBEAT_SECONDS = 0.02
    run_trial("return-norm-a2c", ENV, number, storage=STORAGE, study_name=NAME, config="config.yml", episodes=2)


def test_an_asked_trial_has_a_heartbeat_and_the_next_ask_continues_it_after_sigterm():
    study, space = optuna.create_study(storage=STORAGE, study_name=NAME, direction="maximize"), "space.yml"
    asked = study.ask(search_space("a2c", space=space))
    process = start_paused(0, start=lambda number, **options: Process(_attached, number, **options))
    sql("UPDATE trial_heartbeats SET heartbeat = '2000-01-01 00:00:00'")
    process.wait_for(lambda: sql("SELECT heartbeat > '2001' FROM trial_heartbeats") == [(1,)])
    duplicate = Process(_attached, 0)
    assert duplicate.wait() == 1
    assert "Another process is already running trial 0" in duplicate.err
    process.send(signal.SIGTERM)
    process.wait_for(lambda: "Stopping" in process.err)
    unpause()
    assert process.wait() == 128 + signal.SIGTERM
    again = study.ask(search_space("a2c", space=space))
    assert (again.number, again.params) == (0, asked.params)
    assert Process(_attached, 0).wait() == 0
    assert (states(), resumed_at(*run_folders())) == (["COMPLETE"], [25])
