"""Tuning's speed and memory, as Markdown tables: ``python -m benchmarks.tuning [SECTION...]``. Run nothing else."""

import argparse
import itertools
import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from statistics import fmean, median
from typing import Any, NamedTuple

import optuna
import psutil
from optuna.distributions import CategoricalDistribution, FloatDistribution

from benchmarks.tables import Rows, print_table, ratio
from sb3_ext.tuning.study.trial_attrs import WORKER

EVALUATIONS = 4
ZOO_NETWORKS = {"[64]": "tiny", "[64, 64]": "small", "[256, 256]": "medium"}
# RL Zoo's space for PPO, narrowed to usual values. With 8 envs, every rollout divides 32,768 steps.
SPACE = {
    "learning_rate": FloatDistribution(1e-5, 2e-3, log=True),
    "gamma": FloatDistribution(0.97, 0.999),
    "gae_lambda": FloatDistribution(0.9, 0.98),
    "n_steps": CategoricalDistribution([32, 64, 128, 256, 512, 1024]),
    "batch_size": CategoricalDistribution([32, 64, 128, 256]),
    "n_epochs": CategoricalDistribution([5, 10, 20]),
    "clip_range": CategoricalDistribution([0.1, 0.2, 0.3, 0.4]),
    "ent_coef": FloatDistribution(1e-4, 0.05, log=True),
    "max_grad_norm": FloatDistribution(0.3, 2),
    "policy_kwargs.net_arch": CategoricalDistribution(list(ZOO_NETWORKS)),
    "policy_kwargs.activation_fn": CategoricalDistribution(["nn.Tanh", "nn.ReLU"]),
}
SPANS = "Whole command", "Without start-up"
STUDY = ["--storage", "sqlite:///study.db", "--study-name", "study"]
TUNE = [sys.executable, "-m", "sb3_ext", "tune", "dual-clip-ppo", "CartPole-v1", "--seed", "0", *STUDY]
ONE_THREAD = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


class Timing(NamedTuple):
    command: float
    trials: float
    """From the start of a worker's first trial to the end of its last, as a mean over the workers."""


def draw_trials(count: int) -> list[dict[str, Any]]:
    """The networks take turns, since a few draws would favour one, and the size decides the speed."""
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=0))
    networks = itertools.islice(itertools.cycle(ZOO_NETWORKS), count)
    return [study.ask(SPACE).params | {"policy_kwargs.net_arch": network} for network in networks]


def in_zoo_terms(params: dict[str, Any]) -> dict[str, Any]:
    return {
        **{name: params[name] for name in ("learning_rate", "n_epochs", "clip_range", "ent_coef", "max_grad_norm")},
        **{f"{name}_pow": params[name].bit_length() - 1 for name in ("n_steps", "batch_size")},
        **{f"one_minus_{name}": 1 - params[name] for name in ("gamma", "gae_lambda")},
        "net_arch": ZOO_NETWORKS[params["policy_kwargs.net_arch"]],
        "activation_fn": params["policy_kwargs.activation_fn"].removeprefix("nn.").lower(),
    }


@contextmanager
def new_study(queued: list[dict[str, Any]]) -> Iterator[tuple[Path, optuna.Study]]:
    with tempfile.TemporaryDirectory() as scratch:
        study = optuna.create_study(storage=f"sqlite:///{scratch}/study.db", study_name="study", direction="maximize")
        for params in queued:
            study.enqueue_trial(params)
        yield Path(scratch), study


def timed(command: list[str], folder: Path, study: optuna.Study, count: int) -> Timing:
    start = time.perf_counter()
    ended = subprocess.run(command, cwd=folder, env=ONE_THREAD, capture_output=True, text=True)
    seconds, trials = time.perf_counter() - start, study.get_trials(states=[optuna.trial.TrialState.COMPLETE])
    if ended.returncode or len(trials) != count:
        raise RuntimeError(f"{len(trials)} of {count} trials are complete:\n{ended.stderr}")
    moments = defaultdict(list)
    for trial in trials:
        moments[str(trial.system_attrs.get(WORKER))] += trial.datetime_start, trial.datetime_complete
    return Timing(seconds, fmean((max(each) - min(each)).total_seconds() for each in moments.values()))


def ours(trials: list[dict[str, Any]], steps: int, workers: int) -> Timing:
    """DualClipPPO with its addition off, which is PPO. The first trial is the config, since `tune` begins with that."""
    first = dict(trials[0])
    network = {"net_arch": json.loads(first.pop("policy_kwargs.net_arch"))}
    network["activation_fn"] = first.pop("policy_kwargs.activation_fn")
    config = {**first, "policy_kwargs": network, "dual_clip": None, "n_envs": 8, "eval_freq": steps // EVALUATIONS}
    space = {name: json.loads(optuna.distributions.distribution_to_json(each)) for name, each in SPACE.items()}
    options = f"--config config.yml --space space.yml --pruner none --timesteps {steps} --workers {workers}"
    with new_study(trials[1:]) as (folder, study):
        (folder / "config.yml").write_text(json.dumps(config))
        (folder / "space.yml").write_text(json.dumps(space))
        return timed([*TUNE, *options.split(), "--trials", str(len(trials))], folder, study, len(trials))


def zoo(trials: list[dict[str, Any]], steps: int) -> Timing:
    options = f"--algo ppo --env CartPole-v1 -optimize --pruner none -n {steps} --n-evaluations {EVALUATIONS}"
    options += f" --eval-episodes 5 --no-optim-plots --device cpu --n-trials {len(trials)}"
    with new_study([in_zoo_terms(params) for params in trials]) as (folder, study):
        return timed([sys.executable, "-m", "rl_zoo3.train", *options.split(), *STUDY], folder, study, len(trials))


def against_zoo(count: int, steps: int) -> Rows:
    yield [f"{count} trials of {steps:,} steps", "RL Zoo, trials/hour", "Ours, trials/hour", "Ours / Zoo"]
    trials = draw_trials(count)
    for name, slow, fast in zip(SPANS, zoo(trials, steps), ours(trials, steps, 1), strict=True):
        yield [name, f"{3600 * count / slow:,.0f}", f"{3600 * count / fast:,.0f}", f"{slow / fast:.1f}"]


def two_workers(count: int, steps: int, rounds: int) -> Rows:
    yield [f"{count} trials of {steps:,} steps", "One worker (s)", "Two workers (s)", "Speed-up"]
    trials = draw_trials(count)
    pairs = [(ours(trials, steps, 1), ours(trials, steps, 2)) for _ in range(rounds)]
    for index, name in enumerate(SPANS):
        one, two = ([pair[side][index] for pair in pairs] for side in (0, 1))
        yield [name, f"{median(one):.1f}", f"{median(two):.1f}", ratio(one, two)]


def long_study(count: int) -> Rows:
    """Trials that hardly train, so that all their time is overhead: sampling, the database, building, saving."""
    yield ["Trials", "Overhead per trial (s)", "Resident memory (MB)"]
    options = f"--trials {count} --timesteps 32 --set n_envs=1 --set n_steps=32 --set n_epochs=1 --episodes 1"
    options += " --set env_kwargs.max_episode_steps=10"  # Or the better trials would spend longer in evaluation.
    memory: dict[int, int] = {}
    with new_study([]) as (folder, study), (folder / "log").open("w") as log:
        worker = psutil.Popen([*TUNE, *options.split()], cwd=folder, env=ONE_THREAD, stdout=log, stderr=log)
        with closing(sqlite3.connect(folder / "study.db", timeout=60)) as database:
            while worker.poll() is None:
                ((begun,),) = database.execute("SELECT count(*) FROM trials").fetchall()
                with suppress(psutil.Error):
                    memory[begun] = max(memory.get(begun, 0), worker.memory_info().rss)
                time.sleep(0.1)
        if worker.returncode:
            raise RuntimeError((folder / "log").read_text())
        ends = [trial.datetime_complete for trial in study.trials]
    for first in range(0, count, size := max(count // 5, 2)):
        last = min(first + size, count)
        seconds = (ends[last - 1] - ends[max(first - 1, 0)]).total_seconds() / (last - max(first, 1))
        resident = median(rss for begun, rss in memory.items() if first < begun <= last)
        yield [f"{first + 1} to {last}", f"{seconds:.2f}", f"{resident / 1e6:.0f}"]


def main() -> None:
    sections: dict[str, Callable[[], Rows]] = {
        "against-zoo": lambda: against_zoo(options.trials or 6, options.steps),
        "two-workers": lambda: two_workers(options.trials or 15, options.steps, options.rounds),
        "long-study": lambda: long_study(options.trials or 200),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(sections)}; by default all")
    parser.add_argument("--trials", type=int, help="in place of each section's own number")
    parser.add_argument("--steps", type=int, default=32_768, help="of each trial, but for those of long-study")
    parser.add_argument("--rounds", type=int, default=1, help="of two-workers")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(sections):
        parser.error(f"there is no section {unknown.pop()}")
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    with new_study([]) as (folder, study):  # Compiles the kernels, if they are not cached.
        timed([*TUNE, "--trials", "1", "--timesteps", "1"], folder, study, 1)
    for name in options.sections or sections:
        print_table(name, sections[name]())


if __name__ == "__main__":
    main()
