"""``--recommended`` in ``train``, ``tune``, ``trial``, ``space`` and sweeps."""

import json
from pathlib import Path

import optuna
import pytest
import yaml

from benchmarks.plants import Heater
from sb3_ext import Agent, HuberTD3, UsageError, hub, runs, tuning
from sb3_ext.config.loading import load_config
from sb3_ext.config.registry import OURS
from sb3_ext.runs.recommended import with_task_values
from sb3_ext.tuning.search.request import Problem
from sb3_ext.tuning.space.configs import config_for, params_of
from sb3_ext.tuning.space.space_files import load_space
from tests.support.algorithms import assert_identical, learned_state

pytestmark = pytest.mark.filterwarnings("error:.*far from unit size")
ENV = "benchmarks.plants:Heater-v0"
STUDY = "--storage sqlite:///study.db --study-name demo"
SHORT = "--recommended --timesteps 40 --episodes 1 --set eval_freq=0"


def stored(run):
    return yaml.safe_load(Path(run, "config.yml").read_text())[ENV]


@pytest.mark.quick
def test_a_run_trains_what_the_class_method_does_and_stores_its_values(command):
    command(f"train huber-td3 {ENV} --recommended --timesteps 200 --seed 3 --out run")
    model = HuberTD3.recommended(Heater, seed=3).learn(200)
    assert_identical(learned_state(Agent.load("run").model), learned_state(model))
    values = stored("run")
    assert (values["learning_starts"], values["n_envs"], values["normalize_observations"]) == (20, model.n_envs, True)
    command(f"train huber-td3 {ENV} --config run/config.yml --out again")
    assert_identical(learned_state(Agent.load("again").model), learned_state(model))


@pytest.mark.quick
def test_the_recipe_replaces_the_shipped_config_and_a_file_and_then_overrides_go_on_top(command):
    Path("mine.yml").write_text("gamma: 0.9\ntau: 0.5\nn_envs: 2\npolicy_kwargs: dict(n_critics=1)")
    line = "train huber-sac Pendulum-v1 --recommended --timesteps 8 --set eval_freq=0"
    command(f"{line} --out plain")
    command(f"{line} --config mine.yml --set tau=0.25 --set learning_starts=5 --out mine")
    plain, mine = (Agent.load(run).model for run in ("plain", "mine"))
    assert (mine.gamma, mine.tau, mine.n_envs, mine.learning_starts) == (0.9, 0.25, 2, 5)
    assert mine.policy_kwargs == plain.policy_kwargs | {"n_critics": 1}
    assert mine.train_freq.frequency == 2 * plain.train_freq.frequency
    recipe = type(plain).recommended("Pendulum-v1")
    assert (plain.gamma, plain.batch_size, plain.use_sde) == (recipe.gamma, recipe.batch_size, False)


def test_an_override_within_policy_kwargs_keeps_the_rest_of_the_recipe():
    def networks(algo, override):
        return with_task_values(load_config(algo, ENV, None, [override], recommended=True)).options["policy_kwargs"]

    assert networks("dual-clip-ppo", "policy_kwargs.net_arch.pi=[32]")["net_arch"] == {"pi": [32], "vf": [128, 128]}
    assert networks("huber-sac", "policy_kwargs={n_critics: 3}") == {"n_critics": 3, "net_arch": [128, 128]}


def test_the_recipe_sees_the_envs_masks_and_its_wrapped_spaces():
    short = {"recommended": True, "timesteps": 16}
    assert Agent.load(runs.train("discrete-sac", "tests.support.registered:Masked-v0", **short)).model.use_action_masks
    wrapper = {"env_wrapper": {"gymnasium.wrappers.DiscretizeAction": {"bins": 3}}}
    assert Agent.load(runs.train("discrete-sac", ENV, overrides=wrapper, **short)).model.action_space.n == 3


@pytest.mark.quick
@pytest.mark.parametrize("line", [f"train ppo {ENV}", f"tune ppo {ENV}", "space ppo"])
def test_a_baseline_has_no_recipe(command, line):
    assert "no recommended settings. Use dual-clip-ppo" in command(f"{line} --recommended", 2).err
    assert not list(Path().iterdir())


@pytest.mark.parametrize("name", ["huber-sac", "dual-clip-ppo"])
def test_a_bundle_holds_the_statistics(name):
    overrides = {"eval_freq": 0} | ({"n_steps": 32} if name == "dual-clip-ppo" else {})
    run = runs.train(name, ENV, recommended=True, timesteps=512, overrides=overrides, seed=0)
    hub.push(run, "you/agent", dry_run="bundle", episodes=1, video=False)
    trained, pulled = Agent.load(run).model, Agent.load("bundle", trust_remote_code=True).model
    assert_identical(learned_state(pulled), learned_state(trained))
    for attribute in {"_return_moments", "_largest_return"} & vars(trained).keys():
        assert getattr(pulled, attribute) == pytest.approx(getattr(trained, attribute))
    seen = Heater().reset(seed=0)[0]
    assert pulled.predict(seen, deterministic=True)[0] == trained.predict(seen, deterministic=True)[0]


def test_a_bundle_lists_a_later_option_only_if_it_is_on():
    run = runs.train("huber-sac", "Pendulum-v1", timesteps=8, overrides={"eval_freq": 0, "layer_norm": True})
    hub.push(run, "you/agent", dry_run="bundle", episodes=1, video=False)
    listed = json.loads(Path("bundle/sb3_ext.json").read_text())["config"].keys()
    assert listed & {"layer_norm", "normalize_observations", "normalize_returns", "policy_delay"} == {"layer_norm"}


@pytest.mark.filterwarnings("ignore:.*deprecated")  # MuJoCo's, about Gymnasium's model files.
@pytest.mark.parametrize("algorithm", OURS, ids=lambda each: each.name)
def test_the_default_space_holds_the_recipe(algorithm):
    is_continuous = algorithm.load_class()._action_kinds[0].__name__ == "Box"
    pins = {}
    if algorithm.name == "dqfd":
        runs.record_demonstrations(runs.train("double-dqn", "CartPole-v1", timesteps=4), "expert.npz", episodes=1)
        pins = {"demonstrations": "expert.npz"}
    for env in ["Pendulum-v1", "Hopper-v5"] if is_continuous else ["CartPole-v1"]:
        problem = Problem(algorithm.name, env, load_space(algorithm.name, None, True), None, pins, {}, True, None)
        params = params_of(problem.base, problem.space)
        assert params.keys() == problem.space.distributions.keys()
        again = config_for(problem.base, problem.space, params).options
        rates = [[*map(float, each.pop("learning_rate").split("_")[1:])] for each in (again, problem.base.options)]
        assert (again, rates[0]) == (problem.base.options, pytest.approx(rates[1]))


def test_tune_tries_the_recipe_first_and_a_study_keeps_to_its_flag(command):
    command(f"tune huber-sac {ENV} {STUDY} {SHORT} --trials 2")
    first, second = optuna.load_study(study_name="demo", storage="sqlite:///study.db").trials
    assert first.user_attrs["baseline"]
    assert first.params.keys() == second.params.keys() == tuning.search_space("huber-sac", recommended=True).keys()
    assert yaml.safe_load(command(f"best {STUDY} --trial 1").out)[ENV]["normalize_observations"]
    command(f"tune huber-sac {ENV} {STUDY} {SHORT.replace('--recommended', '')} --trials 3", 2)


def test_trial_takes_it_too(command):
    study = optuna.create_study(storage="sqlite:///study.db", study_name="demo", direction="maximize")
    printed = json.loads(command("space huber-sac --recommended").out)
    study.ask({name: optuna.distributions.json_to_distribution(json.dumps(each)) for name, each in printed.items()})
    options = {"storage": "sqlite:///study.db", "study_name": "demo", "timesteps": 40, "episodes": 1}
    tuning.run_trial("huber-sac", ENV, 0, recommended=True, **options)
    assert yaml.safe_load(tuning.best_trial(storage="sqlite:///study.db").config)[ENV]["layer_norm"]


@pytest.mark.quick
def test_a_space_file_extends_the_space_around_the_recipe():
    Path("space.yml").write_text("extends: huber-sac\nrnd_coef: [0, 1]")
    shipped = tuning.search_space("huber-sac", recommended=True)
    assert tuning.search_space("huber-sac", recommended=True, space="space.yml").keys() == {*shipped, "rnd_coef"}


def test_a_sweep_resolves_the_recipe_for_each_variant():
    sweep = {"algorithms": "huber-sac", "envs": ENV, "seeds": 1, "timesteps": 40, "episodes": 1, "recommended": True}
    Path("grid.yml").write_text(yaml.safe_dump(sweep | {"set": {"eval_freq": 0}, "options": {"n_envs": [1, 4]}}))
    found = [stored(path.parent) for path in sorted(tuning.sweep("grid.yml").rglob("config.yml"))]
    assert [(each["n_envs"], each["train_freq"], each["learning_starts"]) for each in found] == [(1, 4, 4), (4, 1, 4)]
    for change, message in [
        ({"algorithms": "sac"}, "no recommended settings"),
        ({"recommended": "very"}, "true or false"),
    ]:
        Path("grid.yml").write_text(yaml.safe_dump(sweep | change))
        with pytest.raises(UsageError, match=rf"grid.yml, line .*{message}"):
            tuning.sweep("grid.yml")
