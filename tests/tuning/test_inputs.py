"""NumPy scalars, huge numbers and incomplete records, in every function and command of tuning."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from sb3_ext import learn_resumably
from sb3_ext.tuning import best_trial, run_trial, sweep, tune
from tests.support.algorithms import DUAL_CLIP
from tests.support.studies import ENV, NAME, REWARD_SPACE, STORAGE, TUNE, load, states, write_sweep
from tests.support.varied_envs import VARIED


def test_numpy_scalars_serve_for_every_argument():
    whole = np.uint8
    terms = {"timesteps": whole(10), "seeds": whole(1), "episodes": whole(1), "seed": whole(3), "config": "config.yml"}
    terms |= {"overrides": {"gamma": np.float32(0.5)}, "pruner": np.str_("none"), "study_name": np.str_(NAME)}
    pool = {"workers": whole(1), "time_limit": np.float32(600), "progress_bar": np.True_}
    names = np.str_("return-norm-a2c"), np.str_(ENV)
    tune(*names, space="space.yml", trials=whole(2), sampler=np.str_("random"), **terms, **pool)
    assert run_trial(*names, whole(load().ask(REWARD_SPACE).number), storage=np.str_(STORAGE), **terms).number == 2
    tune(*names, space="space.yml", trials=whole(1), **terms)
    assert states() == ["COMPLETE"] * 3
    assert best_trial(trial=whole(1)).number == 1
    assert len(best_trial(rerun=whole(1), seeds=whole(1), workers=whole(1)).reruns[0]) == 1
    assert "complete" in (sweep(write_sweep(envs=ENV), study_name=np.str_("grid"), **pool) / "results.csv").read_text()


HUGE = {"400": "9" * 400, "5000": "9" * 5000, "hexadecimal": "0x" + "f" * 5000, "quoted": f"'{'9' * 400}'"}
SWEEP = "algorithms: dual-clip-ppo\nenvs: CartPole-v1\n"


@pytest.mark.parametrize("number", HUGE.values(), ids=HUGE)
def test_a_huge_number_in_a_file_gets_one_message(command, number):
    spaces = ("gamma: [{}]", "gamma: {{low: 0, high: {}}}", "n_steps: {{low: 1, high: 9, step: {}}}", "format: {}")
    sweeps = ("seeds: {}", "seeds: [{}]", "seeds: 1\nepisodes: {}", "seeds: 1\noptions: {{gamma: [{}]}}")
    for text, line in (*((each, TUNE) for each in spaces), *((SWEEP + each, "sweep space.yml") for each in sweeps)):
        Path("space.yml").write_text(text.format(number))
        (message,) = command(line, status=2).err.splitlines()
        assert message.startswith("Error: space.yml, line")
    assert not [*Path().glob("runs"), *Path().glob("study.db")]


def test_a_huge_argument_is_refused_by_name():
    huge, names = 10**5000, ("return-norm-a2c", ENV)
    calls = {name: partial(tune, *names) for name in ("trials", "workers", "time_limit", "seeds", "episodes")}
    calls |= {"trial": best_trial, "asked": partial(run_trial, *names, storage=STORAGE, study_name=NAME)}
    calls["total_timesteps"] = partial(learn_resumably, DUAL_CLIP.make(), folder="checkpoints")
    for name, call in calls.items():
        with pytest.raises(ValueError, match=f"{name} must be .* 5001 digits"):
            call(**{name: huge})


def test_a_study_whose_attribute_lacks_an_entry_is_damaged(command):
    command(f"{TUNE} --trials 1")
    whole = (study := load()).user_attrs["sb3-ext"]
    incomplete = [{name: value for name, value in whole.items() if name != lacking} for lacking in whole]
    for damaged in (*incomplete, {"format": 1}, [], whole | {"seed": "1"}, whole | {"pruner": "other"}):
        study.set_user_attr("sb3-ext", damaged)
        assert "is damaged" in command(f"best --study-name {NAME}", status=2).err
    for damaged in ({"format": 1, "kind": "search"}, whole | {"config": "{}"}):
        study.set_user_attr("sb3-ext", damaged)
        assert "is damaged" in command(TUNE, status=2).err


def test_a_sweep_folder_whose_records_lack_an_entry_is_damaged(command):
    write_sweep()
    command("sweep grid.yml")
    whole = json.loads((record := Path("runs/grid/sweep.json")).read_text())
    incomplete = [{name: value for name, value in whole.items() if name != lacking} for lacking in whole]
    for damaged in (*incomplete, {"format": 1}, []):
        record.write_text(json.dumps(damaged))
        for line in ("sweep grid.yml", "report runs/grid"):
            assert "sweep.json is damaged" in command(line, status=2).err
    record.write_text(json.dumps(whole))
    next(Path("runs").rglob("config.yml")).write_text("sb3-ext: {format: 1}")
    assert "seed-0. A stored config is damaged" in command("sweep grid.yml", status=2).err


def test_settings_that_need_too_much_memory_are_refused_before_anything_is_made(command):
    Path("grid.yml").write_text("algorithms: double-dqn\nenvs: CartPole-v1\nseeds: 1\nset: {batch_size: 1e10}\n")
    before = set(Path().iterdir())
    for line in ("sweep grid.yml", "tune double-dqn CartPole-v1 --set batch_size=1e10"):
        assert "GB of memory" in command(line, status=2).err
    assert set(Path().iterdir()) == before


def test_a_sweep_leaves_images_to_a_cnn_and_says_so_once(caplog):
    settings = "set: {normalize.norm_reward: false, env_kwargs.observations: image}\noptions: {gamma: [0.9, 0.8]}"
    Path("grid.yml").write_text(f"algorithms: return-norm-a2c\nenvs: {VARIED}\nseeds: 1\ntimesteps: 10\n{settings}")
    configs = [path.read_text() for path in sweep("grid.yml").rglob("config.yml")]
    assert ["policy: CnnPolicy" in each for each in configs] == [True, True]
    assert caplog.text.count("leaves out images") == 1
