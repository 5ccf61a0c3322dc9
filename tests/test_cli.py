import json
import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

import sb3_ext
from sb3_ext.cli import main
from sb3_ext.runs.algorithms import ALGORITHMS, find_algorithm
from tests.support import SUBJECTS, assert_identical, weights


@pytest.fixture
def command(monkeypatch, capsys):
    def run(line, status=0):
        monkeypatch.setattr(sys, "argv", ["sb3-ext", *line.split()])
        with pytest.raises(SystemExit) as stopped:
            main()
        printed = capsys.readouterr()
        assert stopped.value.code == status, printed.err
        return printed

    return run


def test_help_imports_no_torch():
    program = (
        "import sys, runpy, atexit; atexit.register(lambda: print('torch' in sys.modules)); runpy.run_module('sb3_ext')"
    )
    printed = subprocess.run(
        [sys.executable, "-c", program, "--help"], capture_output=True, text=True, check=True
    ).stdout
    assert "evaluate" in printed
    assert printed.endswith("False\n")


def test_every_class_has_a_command_line_name_in_any_spelling():
    assert {algorithm.class_name for algorithm in ALGORITHMS} == {str(subject) for subject in SUBJECTS}
    assert {find_algorithm(name).class_name for name in ("dual-clip-ppo", "dual_clip_ppo", "DualClipPPO")} == {
        "DualClipPPO"
    }


SHIPPED = [
    (path.stem, env)
    for path in sorted(Path(__file__).parent.parent.glob("zoo_configs/*.yml"))
    for env in YAML(typ="safe").load(path)
]


@pytest.mark.parametrize(("algorithm", "env"), SHIPPED)
def test_train_then_evaluate(command, algorithm, env):
    trained = command(f"train {algorithm} {env} --timesteps 64 --seed 3")
    assert trained.out == f"{Path('runs', f'{algorithm}_{env}_1')}\n"
    assert "of 64 steps" in trained.err
    score = json.loads(command(f"evaluate {trained.out} --episodes 2 --json").out)
    assert score["episodes"] == 2
    line = command(f"evaluate {trained.out} --episodes 2").out
    assert f"{score['mean_reward']:.2f} +/- {score['std_reward']:.2f}" in line


def test_the_recorded_seed_repeats_a_run(command):
    command("train return-norm-a2c MountainCar-v0 --timesteps 50 --out first")
    seed = YAML(typ="safe").load(Path("first/config.yml"))["MountainCar-v0"]["seed"]
    assert (
        "defaults apply"
        in command(f"train return-norm-a2c MountainCar-v0 --timesteps 50 --seed {seed} --out again").err
    )
    assert_identical(*(weights(sb3_ext.ReturnNormA2C.load(f"{run}/model")) for run in ("first", "again")))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train dual-clip-pop CartPole-v1", "Did you mean 'dual-clip-ppo'?"),
        ("train dual-clip-ppo CartPol-v1", "CartPole"),
        ("train huber-td3 CartPole-v1", "huber-td3 cannot train on CartPole-v1"),
        ("train dual-clip-ppo CartPole-v1 --timesteps 0", "timesteps"),
        ("evaluate nowhere", "nowhere is not a finished run"),
    ],
)
def test_a_mistake_gives_one_message_and_makes_nothing(command, line, message):
    printed = command(line, status=2)
    assert message in printed.err
    assert not printed.out
    assert not Path("runs").exists()


def test_an_existing_folder_is_not_overwritten(command):
    Path("run").mkdir()
    Path("run/notes.txt").write_text("mine")
    assert "File exists" in command("train dual-clip-ppo CartPole-v1 --out run", status=2).err
    assert [path.name for path in Path("run").iterdir()] == ["notes.txt"]
