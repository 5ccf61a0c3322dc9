"""What every class does as an SB3 algorithm."""

import copy
import io
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback, EvalCallback
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecNormalize

from tests.support.algorithms import (
    DQFD,
    EVERY_CLASS,
    HUBER_DDPG,
    PRESETS,
    VALUE_CLIP,
    Calling,
    assert_identical,
    distance,
    learned_state,
    weights,
    without,
)
from tests.support.envs import IMAGE, MIXED, VECTOR, Matching, several


@pytest.fixture(autouse=True)
def _only_the_backends_that_a_class_has(request, subject):
    if not subject.has_engine and "fused" in request.node.callspec.params.values():
        pytest.skip(f"{subject} has no fused engine")


OBSERVATION_SPACES = [
    spaces.Box(-1, 1, (2, 2), np.float64),
    spaces.Discrete(4),
    spaces.Discrete(4, start=-9),
    spaces.MultiDiscrete([2, 3], start=[5, -1]),
    spaces.MultiBinary((2, 2)),
    MIXED,
    spaces.Dict(room=spaces.Discrete(3, start=10), position=VECTOR),
]


def check_predictions(model, env):
    one, _ = env.reset(seed=1)
    many = several(lambda: copy.deepcopy(env), 4).reset()
    for deterministic in (False, True):
        assert env.action_space.contains(
            model.predict(one, deterministic=deterministic)[0].astype(env.action_space.dtype)
        )
        assert model.predict(many, deterministic=deterministic)[0].shape == (4, *env.action_space.shape)
    ours, from_policy = model.predict(many, deterministic=True)[0], model.policy.predict(many, deterministic=True)[0]
    assert ours.dtype == from_policy.dtype
    np.testing.assert_allclose(ours, from_policy, atol=1e-5)


@pytest.mark.parametrize("subject", without(EVERY_CLASS, VALUE_CLIP, HUBER_DDPG), ids=str)
@pytest.mark.parametrize("space", OBSERVATION_SPACES, ids=str)
def test_observation_spaces(subject, backend, space):
    env = subject.env(space)
    check_predictions(subject.make(env, backend=backend).learn(32), env)


@pytest.mark.parametrize("subject", without(EVERY_CLASS, VALUE_CLIP, HUBER_DDPG), ids=str)
def test_action_spaces(subject, backend):
    for space in subject.action_spaces:
        env = subject.env(action_space=space)
        model = subject.make(env, backend=backend).learn(64)
        assert len(np.unique(env.actions)) > 1
        check_predictions(model, env)


@pytest.mark.parametrize("subject", without(EVERY_CLASS, VALUE_CLIP, HUBER_DDPG), ids=str)
@pytest.mark.parametrize("space", [IMAGE, spaces.Dict(camera=IMAGE, position=VECTOR)], ids=["image", "dict"])
def test_images_train_on_torch(subject, space):
    env = subject.env(space)
    model = subject.make(env, policy="CnnPolicy" if space is IMAGE else None).learn(16)
    assert model.active_backend == "torch"
    assert model.backend_reason == "the observations are images" or not subject.has_engine
    check_predictions(model, env)


@pytest.mark.parametrize("subject", without(EVERY_CLASS, *PRESETS), ids=str)
def test_a_shifted_space_trains_like_the_unshifted_one(subject, backend):
    def trained(start):
        env = subject.env(spaces.Discrete(4, start=start))
        return weights(subject.make(env, backend=backend).learn(32))

    assert_identical(trained(7), trained(0))


@pytest.mark.parametrize("subject", EVERY_CLASS, ids=str)
def test_a_seed_reproduces_a_run_bit_for_bit(subject, backend):
    first, again, other = (learned_state(subject.make(backend=backend, seed=seed).learn(48)) for seed in (1, 1, 2))
    assert_identical(first, again)
    assert distance(first, other) > 0


@pytest.mark.quick
@pytest.mark.parametrize("subject", EVERY_CLASS, ids=str)
def test_save_and_load_keep_everything_learned(subject, backend):
    model = subject.make(backend=backend).learn(48)
    model.save("folder/agent")
    loaded = subject.cls.load("folder/agent", device="cpu")
    assert_identical(learned_state(loaded), learned_state(model))
    assert (loaded.num_timesteps, loaded._n_updates) == (model.num_timesteps, model._n_updates)
    assert zipfile.ZipFile("folder/agent.zip").getinfo("data").file_size < 50_000  # No stray object was pickled.
    check_predictions(loaded, subject.env())


@pytest.mark.parametrize("subject", EVERY_CLASS, ids=str)
@pytest.mark.parametrize("next_backend", ["torch", "fused"])
def test_a_loaded_model_trains_on_as_the_original_does(subject, backend, next_backend):
    original = subject.make(backend=backend).learn(32)
    original.save(stream := io.BytesIO())
    loaded = subject.cls.load(stream, subject.env(), backend=next_backend)
    original.backend = next_backend
    original.set_env(subject.env())
    if not subject.on_policy:
        original.save_replay_buffer("replay")
        loaded.load_replay_buffer("replay")
    before = weights(loaded)
    for model in (original, loaded):
        model.set_random_seed(5)
        model.learn(32, reset_num_timesteps=False)
    assert loaded.num_timesteps == 64
    assert distance(before, weights(loaded)) > 0
    assert_identical(learned_state(loaded), learned_state(original))


@pytest.mark.parametrize("subject", EVERY_CLASS, ids=str)
def test_loading_under_another_number_of_envs(subject):
    subject.make(several(subject.env, 2)).learn(32).save("agent")
    assert subject.cls.load("agent", several(subject.env, 4)).learn(64).num_timesteps == 64


@pytest.mark.parametrize("subject", EVERY_CLASS, ids=str)
def test_a_copy_trains_apart_from_its_original(subject):
    original = subject.make()
    original.predict(VECTOR.sample())
    before, duplicate = weights(original), copy.deepcopy(original)
    duplicate.learn(32)
    assert_identical(weights(original), before)
    assert distance(weights(duplicate), before) > 0


@pytest.mark.parametrize("subject", EVERY_CLASS, ids=str)
def test_the_policy_saves_and_pickles_alone(subject):
    model, batch = subject.make().learn(32), np.stack([VECTOR.sample() for _ in range(9)])
    model.policy.save("policy.pt")
    expected = model.policy.predict(batch, deterministic=True)[0]
    np.testing.assert_array_equal(type(model.policy).load("policy.pt").predict(batch, deterministic=True)[0], expected)
    state = pickle.loads(pickle.dumps(model.policy.state_dict()))
    assert_identical(dict(state), weights(model))


class EventRecorder(BaseCallback):
    def __init__(self):
        super().__init__()
        self.events, self.kinds = [], {}

    def _on_training_start(self):
        self.events.append("training start")

    def _on_rollout_start(self):
        self.events.append("rollout start")

    def _on_step(self):
        self.events.append(self.num_timesteps)
        names = ["new_obs", "rewards", "dones", "infos", "actions"]
        on_policy = ["obs_tensor", "values", "log_probs", "clipped_actions", "rollout_buffer", "n_steps"]
        names += on_policy if "rollout_buffer" in self.locals else ["buffer_actions", "num_collected_steps"]
        self.kinds = {name: (type(self.locals[name]), getattr(self.locals[name], "shape", None)) for name in names}
        return True

    def _on_rollout_end(self):
        self.events.append("rollout end")

    def _on_training_end(self):
        self.events.append("training end")


@pytest.mark.parametrize("subject", without(EVERY_CLASS, *PRESETS), ids=str)
def test_callbacks_see_what_they_see_in_sb3(subject, backend):
    subject.make(several(subject.env, 2), backend=backend).learn(64, ours := EventRecorder())
    reference = {"cls": subject.parent} if subject.parent else {"backend": "torch"}
    subject.make(several(subject.env, 2), **reference).learn(64, theirs := EventRecorder())
    assert (ours.events, ours.kinds) == (theirs.events, theirs.kinds)
    assert [event for event in ours.events if isinstance(event, int)] == list(range(2, 65, 2))


@pytest.mark.parametrize("subject", without(EVERY_CLASS, *PRESETS), ids=str)
def test_a_callback_stops_training(subject, backend):
    assert subject.make(backend=backend).learn(99, Calling(lambda self: self.num_timesteps < 21)).num_timesteps == 21


@pytest.mark.parametrize("subject", EVERY_CLASS, ids=str)
@pytest.mark.filterwarnings("ignore::tqdm.TqdmExperimentalWarning")
def test_stock_callbacks_tensorboard_and_the_progress_bar(subject):
    def normalised():
        return VecNormalize(several(lambda: Monitor(subject.env()), 1), norm_reward=False)

    callbacks = [
        EvalCallback(normalised(), eval_freq=16, best_model_save_path="best", verbose=0),
        CheckpointCallback(32, "checkpoints", save_replay_buffer=True, save_vecnormalize=True),
    ]
    subject.make(normalised(), tensorboard_log="board").learn(32, callbacks, log_interval=1, progress_bar=True)
    assert list(Path(f"board/{subject}_1").glob("events.*"))
    assert subject.cls.load("best/best_model").num_timesteps in (16, 32)
    assert subject.cls.load("checkpoints/rl_model_32_steps").num_timesteps == 32


@pytest.mark.parametrize("subject", EVERY_CLASS, ids=str)
def test_the_callers_dicts_are_left_alone(subject):
    given = {"net_arch": [8], "optimizer_kwargs": {}}
    needed = {"demonstrations": subject.make().demonstrations} if subject is DQFD else {}
    subject.cls("MlpPolicy", subject.env(), policy_kwargs=given, **subject.short, **needed)
    assert given == {"net_arch": [8], "optimizer_kwargs": {}}


@pytest.mark.parametrize("subject", without(EVERY_CLASS, *PRESETS), ids=str)
def test_schedules_never_see_progress_outside_the_run(subject, backend):
    seen = []
    subject.make(backend=backend, learning_rate=lambda progress: seen.append(progress) or 1e-3 * progress).learn(21)
    assert (min(seen), max(seen)) == (0, 1)


@pytest.mark.parametrize("subject", EVERY_CLASS, ids=str)
@pytest.mark.parametrize(("backend", "seed"), [("torch", 0), ("fused", 0), ("fused", 1)])
def test_finds_the_optimum_of_a_toy_task(subject, backend, seed):
    env = Matching(subject.action_spaces[min(1, len(subject.action_spaces) - 1)])
    options = {"n_steps": 32} if subject.on_policy else {"batch_size": 32, "learning_starts": 150}
    if isinstance(env.action_space, spaces.Box) and not subject.on_policy:
        options["action_noise"] = NormalActionNoise(np.zeros(2), np.full(2, 0.3))
    model = subject.make(
        env, backend=backend, seed=seed, learning_rate=5e-3, policy_kwargs={"net_arch": [32, 32]}, **options
    ).learn(500)
    for sign in (-1, 1):
        action, _ = model.predict(np.float32([sign]), deterministic=True)
        np.testing.assert_allclose(action, env.best_action(sign), atol=0.4)


@pytest.mark.parametrize("subject", EVERY_CLASS, ids=str)
def test_runs_on_a_named_device(subject):
    assert subject.make(device="cpu").learn(16).device == torch.device("cpu")
