"""What is pulled is what was pushed."""

import json
import pickle
import random
import sys
import tracemalloc
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from gymnasium import wrappers
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecNormalize, VecTransposeImage

import sb3_ext
from sb3_ext import Agent, UsageError, hub, runs
from sb3_ext.config.options import options_for
from sb3_ext.config.registry import ALGORITHMS, find_algorithm
from sb3_ext.hub import recipes
from sb3_ext.hub.capturing import capture
from sb3_ext.runs.bundles.manifest import parse_manifest, to_json
from sb3_ext.runs.bundles.spaces import describe_space
from tests.support import registered
from tests.support.algorithms import assert_identical, learned_state, weights
from tests.support.hub import (
    REPO,
    SHORT,
    actions_in,
    actions_of,
    episode_in,
    files_in,
    push,
    short_envs,
    small_model,
    small_run,
)
from tests.support.runs import env_for, needed_by

pytestmark = [pytest.mark.usefixtures("server", "_no_curves"), pytest.mark.filterwarnings("ignore:.*One is enough")]
every_algorithm = pytest.mark.parametrize("algorithm", ALGORITHMS, ids=lambda algorithm: algorithm.name)
BRIEF = {"n_steps": 8, "batch_size": 8, "learning_starts": 8, "n_epochs": 1, "n_delta": 2, "n_critic_updates": 1}
BRIEF |= {"buffer_size": 100, "gamma": 0.9, "train_freq": 2, "target_update_interval": 3, "stats_window_size": 7}


def brief_options(algorithm):
    lstm = {"lstm_hidden_size": 4} if algorithm.name == "recurrent-ppo" else {}
    options = {name: value for name, value in BRIEF.items() if name in options_for(algorithm)}
    return options | needed_by(algorithm) | {"policy_kwargs": {"net_arch": [8], **lstm}}


def state_of(model):
    return weights(model) if type(model).__name__ == "ARS" else learned_state(model)


def train_further(agent):
    before, steps = weights(agent.model), agent.model.num_timesteps
    agent.model.set_env(agent.make_vec_env(training=True))
    agent.model.learn(24, reset_num_timesteps=False)
    assert agent.model.num_timesteps >= steps + 24
    return any(not torch.equal(tensor, before[name]) for name, tensor in weights(agent.model).items())


@every_algorithm
def test_a_run_of_every_class_comes_back_and_trains_further(algorithm):
    Path("empty.yml").write_text("default:")
    overrides = brief_options(algorithm) | {"env_kwargs": SHORT, "normalize": True, "eval_freq": 0}
    run = runs.train(algorithm.name, env_for(algorithm), config="empty.yml", overrides=overrides, timesteps=24, seed=0)
    push(run)
    original, pulled = Agent.load(run), hub.pull(REPO, classes=[registered.Masked])
    assert type(pulled.model) is algorithm.load_class()
    assert_identical(state_of(pulled.model), state_of(original.model))
    assert actions_of(pulled) == actions_of(original)
    assert pulled.evaluate(2, deterministic=False) == original.evaluate(2, deterministic=False)
    for name, value in vars(original.model).items():
        if isinstance(value, int | float | str) and name not in (
            "start_time",
            "_num_timesteps_at_start",
            "demonstrations",
            "_last_demonstrations",
        ):
            assert getattr(pulled.model, name) == value, name
    vars(pulled.model).update(needed_by(algorithm))
    # ARS learns nothing while all its candidates score alike.
    assert train_further(pulled) or algorithm.name == "ars"


@every_algorithm
def test_a_live_model_of_every_class_comes_back_with_its_options(algorithm, server):
    cls, env = algorithm.load_class(), VecNormalize(short_envs(env_for(algorithm).rpartition(":")[2]))
    policy = "MlpLstmPolicy" if algorithm.name == "recurrent-ppo" else "MlpPolicy"
    model = cls(policy, env, seed=0, **brief_options(algorithm)).learn(24)
    push(model)
    pulled, files = hub.pull(REPO, classes=[registered.Masked]), server.repos[REPO].files()
    assert_identical(state_of(pulled.model), state_of(model))
    assert actions_of(pulled) == actions_in(model, env)
    absent = options_for(algorithm).keys() - json.loads(files["sb3_ext.json"])["config"].keys()
    assert absent <= {"device", "verbose", "demonstrations", "rms_prop_eps"}  # A2C moves the last into policy_kwargs.
    for name in options_for(algorithm).keys() - {"demonstrations"}:
        if isinstance(value := getattr(model, name, None), int | float | str | tuple):
            assert getattr(pulled.model, name) == value, name

    Path("model.zip").write_bytes(files["model.zip"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("warnings.warn", lambda *_, **__: None)  # SB3's, on opening its own n-step buffer.
        assert_identical(state_of(cls.load("model.zip")), state_of(model))
    assert pickle.loads(files["vec_normalize.pkl"]).obs_rms.mean.tolist() == env.obs_rms.mean.tolist()


@pytest.mark.parametrize("cls", [sb3_ext.DualClipPPO, sb3_ext.DoubleDQN])
def test_curiosity_comes_back_even_once_it_is_switched_off(cls):
    model = cls("MlpPolicy", short_envs("CartPole-v1"), rnd_coef=1.0, n_steps=8, batch_size=8, seed=0).learn(24)
    model.rnd_coef = 0.0
    push(model)
    pulled = hub.pull(REPO).model
    assert_identical(learned_state(pulled), learned_state(model))
    assert (pulled._bonus_moments, pulled._bonus_sums) == (model._bonus_moments, model._bonus_sums)


def test_neither_demonstrations_nor_their_path_go_up(server):
    options = needed_by(find_algorithm("dqfd")) | {"demonstrations": str(Path("expert.npz").resolve())}
    push(sb3_ext.DQfD("MlpPolicy", short_envs("CartPole-v1"), **options).learn(4))
    assert not any(b"expert.npz" in content for content in server.repos[REPO].files().values())
    assert hub.pull(REPO).model.demonstrations is None
    assert b"--set demonstrations=YOUR_FILE.npz" in server.repos[REPO].files()["README.md"]


def test_the_card_of_a_masked_agent_passes_the_masks(server):
    push(
        runs.train(
            "double-dqn", "tests.support.registered:Masked-v0", overrides={"use_action_masks": True}, timesteps=4
        )
    )
    example = server.repos[REPO].files()["README.md"].decode().split("```python")[1].split("```")[0]
    exec(example, variables := {})
    assert "action_masks" in example
    assert variables["action"] == 0


def test_training_goes_on_exactly_as_from_the_run():
    push(small_run(normalize=True, normalize_returns=True, learning_rate="lin_1e-2"))
    agents = Agent.load("run"), hub.pull(REPO)
    for agent in agents:
        agent.model.set_env(agent.make_vec_env(training=True))
        agent.model._last_obs = None
        agent.model.set_random_seed(5)
        agent.model.learn(32, reset_num_timesteps=False)
    assert_identical(*(learned_state(agent.model) for agent in agents))


def test_a_pulled_agent_is_trained_further_and_pushed_again():
    push(small_run(normalize=True, frame_stack=2))
    agent = hub.pull(REPO)
    assert train_further(agent)
    push(agent, "team/better")
    assert actions_of(hub.pull("team/better")) == actions_of(agent) != actions_of(hub.pull(REPO))

    agent.model.set_env(env := VecFrameStack(VecNormalize(short_envs(env_kwargs={"g": 3.0}), clip_obs=0.1), 2))
    agent.model.learn(16)
    push(agent, "team/lighter")
    assert actions_of(hub.pull("team/lighter")) == actions_in(agent.model, env)


def test_the_best_model_goes_up_with_its_own_statistics():
    small_run(normalize=True, eval_freq=16)
    Path("run/best_model.zip").write_bytes((small_run(normalize=True, seed=1, out="other") / "model.zip").read_bytes())
    push("run", best=True)
    assert actions_of(hub.pull(REPO)) == actions_of(Agent.load("run", best=True)) != actions_of(Agent.load("run"))


def test_the_backend_that_was_asked_for_acts(backend):
    push(small_run(backend=backend))
    assert hub.pull(REPO).model.active_backend == Agent.load("run").model.active_backend == backend


def _rescaled(env):
    env = wrappers.RescaleAction(env, np.array([0.0]), np.array([1.0]))
    return wrappers.FlattenObservation(wrappers.FrameStackObservation(wrappers.TimeAwareObservation(env), 2))


def _pong(**options):
    return short_envs("ALE/Pong-v5", **options)


SMALL_CNN = {"policy": "CnnPolicy", "policy_kwargs": {"features_extractor_kwargs": {"features_dim": 8}}}
LIVE = {
    "made by the model": lambda: ("CartPole-v1", {}),
    "arguments": lambda: (short_envs(env_kwargs={"g": 3.0}, n_envs=2), {}),
    "wrappers": lambda: (short_envs(wrapper_class=_rescaled), {}),
    "stacked": lambda: (VecFrameStack(VecNormalize(short_envs(), clip_obs=0.5), 3), {}),
    "stacked first": lambda: (VecNormalize(VecFrameStack(short_envs(), 3)), {}),
    "discrete observations": lambda: (short_envs("FrozenLake-v1", env_kwargs={"map_name": "8x8"}), {}),
    "transposed first": lambda: (
        VecFrameStack(
            VecTransposeImage(_pong(wrapper_class=wrappers.ResizeObservation, wrapper_kwargs={"shape": (36, 40)})), 2
        ),
        SMALL_CNN,
    ),
    "older net_arch": lambda: (short_envs(), {"cls": sb3.PPO, "policy_kwargs": {"net_arch": [{"pi": [4], "vf": []}]}}),
    "gSDE": lambda: (short_envs(), {"use_sde": True, "policy_kwargs": {"activation_fn": torch.nn.ELU}}),
    "Atari": lambda: (
        VecFrameStack(make_atari_env("PongNoFrameskip-v4", env_kwargs={"max_episode_steps": 80}), 2),
        SMALL_CNN,
    ),
}


@pytest.mark.filterwarnings("ignore:.*precision lowered", "ignore:As shared layers")
@pytest.mark.parametrize("case", LIVE)
def test_a_live_env_is_made_again_with_no_trust(case):
    import ale_py  # noqa: F401

    env, options = LIVE[case]()
    push(model := small_model(env, **options), deterministic=False)
    pulled, env = hub.pull(REPO, out="pulled"), model.get_env()
    if case == "Atari":  # In mid-game, its reset would only go on to the next life.
        env = VecTransposeImage(LIVE[case]()[0])
    actions, observations = episode_in(model, env)
    assert episode_in(pulled.model, pulled.make_vec_env()) == (actions, observations)
    assert actions_of(pulled) == actions
    assert (
        list(pulled.evaluate(2, deterministic=False).returns)
        == json.loads(Path("pulled/results.json").read_text())["returns"]
    )


@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_an_env_in_another_process_is_described_by_its_spec():
    env = make_vec_env(
        "Pendulum-v1",
        1,
        0,
        env_kwargs=SHORT | {"g": 3.0},
        wrapper_class=wrappers.TimeAwareObservation,
        vec_env_cls=SubprocVecEnv,
        vec_env_kwargs={"start_method": "fork"},
    )
    try:
        push(model := small_model(env))
        assert actions_of(hub.pull(REPO)) == actions_in(model, env)
        assert hub.pull(REPO).evaluate(1).lengths == (8,)
    finally:
        env.close()


def test_dict_observations_and_offset_actions_come_back():
    push(model := small_model(make_vec_env("Mixed-v0", seed=0), policy="MultiInputPolicy"))
    assert actions_of(hub.pull(REPO, trust_remote_code=True)) == actions_in(model, model.get_env())


@pytest.mark.parametrize(
    "space", [gym.spaces.Box(-sys.float_info.max, sys.float_info.max, (3,), np.float64), gym.spaces.MultiBinary([3])]
)
def test_a_space_that_is_written_unusually_is_no_obstacle(space):
    env = wrappers.TransformObservation(gym.make("Pendulum-v1"), np.sign, space)
    model = sb3.A2C("MlpPolicy", env, seed=0, policy_kwargs={"net_arch": [4]})
    agent = capture(recipes.of_model(model, "Pendulum-v1"), "It").agent
    assert_identical(weights(agent.model), weights(model))


@pytest.mark.parametrize("algo", ["sac", "huber-sac"])
def test_hindsight_replay_trains_further(algo):
    overrides = {"replay_buffer_class": "HerReplayBuffer", "learning_starts": 8, "batch_size": 4, "eval_freq": 0}
    overrides |= {"policy_kwargs": {"net_arch": [8]}, "n_envs": 1, "buffer_size": 100}
    push(runs.train(algo, "tests.support.hub:Flipping-v0", overrides=overrides, timesteps=6, seed=0))
    assert train_further(agent := hub.pull(REPO, classes=[registered.Goals]))
    assert type(agent.model.replay_buffer) is sb3.HerReplayBuffer


def test_schedules_and_action_noise_come_back(caplog):
    push(small_model(learning_rate=lambda left: 1e-3 * left**2, clip_range=lambda left: 0.1 + 0.1 * left))
    model = hub.pull(REPO).model
    assert [model.lr_schedule(left) for left in (1, 0.5, 0.123)] == pytest.approx([1e-3, 2.5e-4, 1.513e-5], rel=2e-3)
    assert model.clip_range(0.3) == pytest.approx(0.13)
    assert "learning_rate is kept as 101 points" in caplog.text

    noise = OrnsteinUhlenbeckActionNoise(np.zeros(1), np.full(1, 0.3))
    push(sb3.TD3("MlpPolicy", short_envs(), action_noise=noise, policy_kwargs={"net_arch": [4]}))
    assert repr(hub.pull(REPO).model.action_noise) == repr(noise)


@pytest.mark.parametrize("cls", [sb3.DQN, sb3_ext.Rainbow])
def test_loading_builds_no_replay_buffer_and_training_builds_the_whole(cls):
    options = {"buffer_size": 2_000_000, "learning_starts": 0, "policy_kwargs": {"net_arch": [4]}}
    push(cls("MlpPolicy", short_envs("CartPole-v1"), **options))
    actions_of(hub.pull(REPO))
    tracemalloc.start()
    try:
        actions_of(agent := hub.pull(REPO))
        assert tracemalloc.get_traced_memory()[1] < 2_000_000  # Less than a byte for each transition.
    finally:
        tracemalloc.stop()
    assert train_further(agent)
    assert agent.model.replay_buffer.buffer_size == 2_000_000


def test_pushing_and_pulling_disturb_neither_the_model_nor_the_generators():
    trained = []
    for publishes in (False, True):
        model = small_model(VecNormalize(short_envs()), use_sde=True)
        if publishes:
            push(model)
            hub.pull(REPO)
        trained.append((learned_state(model.learn(32, reset_num_timesteps=False)), random.random()))
    assert_identical(*trained)


def test_a_loaded_model_is_given_its_env(caplog):
    small_model(env := VecNormalize(short_envs())).save("model")
    model = sb3_ext.DualClipPPO.load("model")
    with pytest.raises(UsageError, match="This model has no env"):
        push(model)
    push(model, env=env)
    env.training = False
    assert actions_of(hub.pull(REPO)) == actions_in(model, env)
    assert "was trained with VecNormalize" not in caplog.text
    push(model, env="Pendulum-v1", episodes=1)
    assert "was trained with VecNormalize" in caplog.text
    push(hub.pull(REPO).model, env="Pendulum-v1", episodes=1)
    assert "goes up without normalisation" in caplog.text


def test_another_vec_env_does_not_cost_a_model_its_statistics():
    model = small_model(env := VecNormalize(short_envs()))
    for other in (short_envs(), VecNormalize(short_envs())):
        with pytest.raises(UsageError, match="does not normalise observations as the model's own"):
            push(model, env=other)
    push(model, env=gym.make("Pendulum-v1", **SHORT))
    assert actions_of(hub.pull(REPO)) == actions_in(model, env)


def _with_swapped_layer():
    model = small_model(cls=sb3.PPO)
    model.policy.mlp_extractor.policy_net[1] = torch.nn.ReLU()
    return model


def _with_nan():
    model = small_model()
    model.policy.log_std.data[0] = np.nan
    return model


class _Contrary(sb3.PPO):
    def predict(self, *arguments, **options):
        return -super().predict(*arguments, **options)[0], None


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (_with_swapped_layer, "acts otherwise when it is built again"),
        (_with_nan, "NaN or infinite"),
        (lambda: small_model(cls=_Contrary), "has its own predict"),
        (lambda: small_model(DummyVecEnv([registered.Paying])), "The env has no id"),
        (lambda: small_model(short_envs(wrapper_class=wrappers.NormalizeObservation)), "Normalise with VecNormalize"),
        (lambda: small_model(wrappers.TransformReward(gym.make("CartPole-v1"), abs)), "only a pickle could hold"),
        (
            lambda: small_run("tests.support.registered:Paying-v0", env_kwargs={"note": None, "fails_at": {1: 2}}),
            "must be text",
        ),
        (lambda: 7, "got int"),
    ],
)
def test_what_could_not_be_rebuilt_is_not_published(server, make, message):
    with pytest.raises(UsageError, match=message):
        push(make())
    assert not server.requests


@st.composite
def _boxes(draw):
    dtype, shape = (
        draw(st.sampled_from(["float32", "float64", "uint8", "int64"])),
        draw(st.sampled_from([(), (3,), (2, 2)])),
    )
    numbers = st.floats(width=32, allow_nan=False) if dtype.startswith("float") else st.integers(0, 255)
    pairs = st.lists(numbers, min_size=2, max_size=2, unique=True).map(sorted)
    size = int(np.prod(shape))
    low, high = np.array(draw(st.lists(pairs, min_size=size, max_size=size)), dtype).T
    return gym.spaces.Box(low.reshape(shape), high.reshape(shape), shape, dtype)


_PARTS = st.one_of(
    _boxes(),
    st.builds(gym.spaces.Discrete, st.integers(1, 9), start=st.integers(-9, 9)),
    st.builds(gym.spaces.MultiDiscrete, st.lists(st.integers(1, 9), min_size=1, max_size=3)),
    st.builds(gym.spaces.MultiBinary, st.integers(1, 4) | st.just([2, 3])),
)


@given(
    _PARTS
    | st.dictionaries(st.text(), _PARTS, min_size=1, max_size=3).map(lambda parts: gym.spaces.Dict(list(parts.items())))
)
def test_a_space_survives_strict_json(space):
    described = describe_space(space).model_dump()
    fields = {"format": 1, "algorithm": "ppo", "env": "E", "config": {}, "observation_space": described}
    fields |= {"action_space": described, "files": {"model.safetensors": {"size": 0, "sha256": "0" * 64}}}
    json.loads(to_json(fields), parse_constant=pytest.fail)
    rebuilt = parse_manifest(to_json(fields), "It").observation_space.build()
    assert rebuilt == space
    assert json.dumps(describe_space(rebuilt).model_dump()) == json.dumps(described)


def test_a_run_of_a_stock_class_opens_with_no_replay_buffer():
    overrides = {"buffer_size": 1000, "policy_kwargs.net_arch": [4], "eval_freq": 0}
    model = Agent.load(runs.train("dqn", "CartPole-v1", overrides=overrides, timesteps=4, seed=0)).model
    assert not isinstance(model.replay_buffer, sb3.common.buffers.BaseBuffer)
    assert model.replay_buffer.buffer_size == 1000


def test_a_dry_run_is_a_bundle_that_opens(server):
    assert push(small_run(), dry_run="new/bundle") == str(Path("new/bundle"))
    assert not server.requests
    assert actions_of(Agent.load("new/bundle")) == actions_of(Agent.load("run"))
    push("run")
    assert server.repos[REPO].files().keys() == files_in("new/bundle").keys() | {".gitattributes"}
