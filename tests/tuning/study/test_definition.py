"""A study refuses commands that do not match its stored definition."""

from pathlib import Path

import optuna
import pytest

from tests.support.studies import ENV, NAME, SPACE, STORAGE, TUNE, enqueue, load, trials


@pytest.mark.quick
def test_a_study_refuses_other_settings_with_the_cause(command):
    line = f"{TUNE} --trials 1 --study-name {NAME}"
    command(f"{line} --seed 3")
    Path("wider.yml").write_text(SPACE.replace("1.0", "2.0"))
    Path("gamma.yml").write_text("gamma: [0.9]")
    Path("empty.yml").write_text("n_timesteps: 40")
    for changed, cause in {
        line.replace("tune return-norm-a2c", "tune a2c"): 'algorithm is "return-norm-a2c", and here it is "a2c"',
        f"{line.replace(ENV, 'CartPole-v1')} --config empty.yml --space gamma.yml": 'here it is "CartPole-v1"',
        f"{line} --timesteps 50": "timesteps is 40, and here it is 50",
        f"{line} --seeds 2": "seeds is 1, and here it is 2",
        f"{line} --seed 4": "seed is 3, and here it is 4",
        f"{line} --space wider.yml": "in its search space, env_kwargs.reward is",
        f"{line} --set env_kwargs.noise=1": "in its config, env_kwargs.noise is absent, and here it is 1",
    }.items():
        assert cause in command(f"{changed} --trials 2", status=2).err
    command(f"{line} --set device=cpu")
    assert len(trials()) == 1

    load().set_user_attr("sb3-ext", {"format": 3})
    for refused in (line, f"best --study-name {NAME}"):
        assert "has study format 3. Upgrade sb3-ext" in command(refused, status=2).err


def test_a_study_that_minimises_or_holds_foreign_results_is_refused(command):
    enqueue(direction=None)
    assert "minimises" in command(TUNE, status=2).err
    optuna.create_study(storage=STORAGE, study_name="zoo", direction="maximize").optimize(lambda _: 1, n_trials=1)
    assert "results that sb3-ext did not score" in command(f"{TUNE} --study-name zoo", status=2).err
    assert "holds 2 tuning studies" in command("best", status=2).err
    assert "Did you mean 'zoo'?" in command("best --study-name zo", status=2).err
    assert not Path("runs").exists()
