"""Every space either trains, or is refused by the constructor with the wrapper that cures it."""

import copy
import re

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.policies import ActorCriticPolicy, MultiInputActorCriticPolicy
from stable_baselines3.common.save_util import save_to_pkl
from stable_baselines3.common.torch_layers import CombinedExtractor

from tests.support.algorithms import (
    DISCRETE_SAC,
    DQFD,
    DUAL_CLIP,
    EVERY_CLASS,
    HUBER_SAC,
    HUBER_TD3,
    NORM_A2C,
    RAINBOW,
    assert_agree,
    assert_identical,
    learned_state,
    logs,
    weights,
)
from tests.support.envs import TORQUE, VECTOR, Noise, several

WHOLE = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
SHAPES = st.sampled_from([(), (1,), (3,), (2, 2), (2, 1, 2)])
KEYS = st.sampled_from(["a", "b", "arm.pos", "type", "keys", "training", "part0", "", "two words", "température"])


@st.composite
def boxes(draw):
    dtype = draw(st.sampled_from([np.float32, np.float64, np.float16, bool, *WHOLE]))
    kind = np.dtype(dtype).kind
    bounds = [(0, 1), (1, 1), *[(0, 5), (3, 100)] * (kind != "b"), *[(-100, 100)] * (kind in "if")]
    return spaces.Box(*draw(st.sampled_from(bounds)), draw(SHAPES), dtype)


@st.composite
def discretes(draw, sizes=(1, 3, 100)):
    dtype = draw(st.sampled_from(WHOLE))
    start = draw(st.sampled_from([0, 2, *[-3] * (np.dtype(dtype).kind == "i")]))
    if np.ndim(size := draw(st.sampled_from(sizes))):
        return spaces.MultiDiscrete(size, dtype, start=np.full(np.shape(size), start))
    return spaces.Discrete(size, start=start, dtype=dtype)


MULTI_DISCRETES = discretes([[2], [1, 3], [100, 100, 100]])
PLAIN = boxes() | discretes() | MULTI_DISCRETES | st.builds(spaces.MultiBinary, st.sampled_from([1, 3, (3,), (2, 2)]))
UNSUPPORTED = [
    spaces.Text(4),
    spaces.Tuple([VECTOR, spaces.Discrete(2)]),
    spaces.Sequence(VECTOR),
    spaces.Graph(VECTOR, None),
    spaces.OneOf([VECTOR, TORQUE]),
    spaces.Dict(inner=spaces.Dict(position=VECTOR)),
    spaces.Dict(),
    spaces.MultiDiscrete([[2, 2], [2, 2]]),
    spaces.Box(0, 1, (0,)),
]
OBSERVATIONS = PLAIN | st.builds(spaces.Dict, st.dictionaries(KEYS, PLAIN, min_size=1, max_size=3))


class Strict(Noise):
    """Fails on an action that is not in its space as it is, dtype included."""

    def step(self, action):
        assert self.action_space.contains(np.asarray(action)), repr(action)
        observation, reward, *rest = super().step(action)
        return observation, float(np.tanh(reward)), *rest


def actions_for(subject):
    if subject.on_policy:
        return boxes() | discretes() | MULTI_DISCRETES | st.just(spaces.MultiBinary(2))
    return boxes() if isinstance(subject.action_spaces[0], spaces.Box) else discretes()


@settings(max_examples=150)
@given(st.data(), st.sampled_from(EVERY_CLASS), OBSERVATIONS, st.sampled_from(["torch", "auto"]), st.booleans())
def test_a_supported_space_trains_predicts_and_loads(data, subject, observations, backend, is_curious):
    env = Strict(observations, data.draw(actions_for(subject)))
    options = {"rnd_coef": 1} if is_curious and "rnd_coef" in subject.cls._options() else {}
    vectorised = subject is not DQFD and data.draw(st.booleans())
    model = subject.make(several(lambda: copy.deepcopy(env), 2) if vectorised else env, backend=backend, **options)
    model.learn(14)
    assert model.active_backend == ("fused" if backend == "auto" and subject.has_engine else "torch")
    assert model._n_updates
    assert all(tensor.isfinite().all() for tensor in learned_state(model).values())

    observation, _ = env.reset(seed=0)
    model.save("model")
    for each in (model, model.policy, subject.cls.load("model", backend=backend)):
        action, _ = each.predict(observation, deterministic=True)
        assert env.action_space.contains(action), repr(action)
        np.testing.assert_allclose(action, model.predict(observation, deterministic=True)[0], rtol=2e-3, atol=1e-4)


def assert_names_a_wrapper(error):
    names = re.findall(r"gymnasium\.wrappers\.(\w+)", str(error.value))
    assert names
    assert all(hasattr(gym.wrappers, name) for name in names)


@pytest.mark.quick
@given(st.sampled_from(EVERY_CLASS), st.sampled_from(UNSUPPORTED), st.none() | KEYS)
def test_an_unsupported_observation_is_refused_by_its_key(subject, space, key):
    env = subject.env(space if key is None else spaces.Dict({key: space, "fine": VECTOR}))
    with pytest.raises(NotImplementedError, match="not supported" if key is None else f"part {key!r}") as error:
        subject.cls("MultiInputPolicy", env)
    assert_names_a_wrapper(error)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("subject", "space"),
    [
        (DISCRETE_SAC, TORQUE),
        (RAINBOW, spaces.MultiDiscrete([2, 2])),
        (HUBER_TD3, spaces.Discrete(2)),
        *((DUAL_CLIP, space) for space in [*UNSUPPORTED, spaces.MultiBinary((2, 2)), spaces.Box(0, np.inf, (2,))]),
        *((subject, spaces.Box(-3.4e38, 3.4e38, (1,))) for subject in (HUBER_TD3, HUBER_SAC)),
        (HUBER_TD3, spaces.Box(0, np.inf, (1,), np.int64)),
    ],
    ids=str,
)
def test_an_unsupported_action_is_refused(subject, space):
    with pytest.raises((AssertionError, NotImplementedError), match="action space") as error:
        subject.make(subject.env(action_space=space))
    assert_names_a_wrapper(error)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("policy", "space", "message"),
    [
        ("MlpPolicy", spaces.Dict(position=VECTOR), "MultiInputPolicy"),
        ("MultiInputPolicy", VECTOR, "needs a Dict"),
        ("CnnPolicy", spaces.Box(0, 1, (1, 8, 8)), "too small"),
        ("MultiInputPolicy", spaces.Dict(view=spaces.Box(0, 255, (7, 7, 3), np.uint8)), "'view'.*FlattenObservation"),
    ],
)
def test_observations_that_do_not_suit_the_policy_are_refused(policy, space, message):
    with pytest.raises((ValueError, NotImplementedError), match=message):
        DISCRETE_SAC.make(DISCRETE_SAC.env(space), policy=policy, policy_kwargs={"normalize_images": False})


class PassingOn(MultiInputActorCriticPolicy):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs, ortho_init=False)


class MakingItsOwn(ActorCriticPolicy):
    def make_features_extractor(self):
        return CombinedExtractor(self.observation_space)


@pytest.mark.parametrize(("policy", "key"), [(PassingOn, "arm.pos"), (MakingItsOwn, "position")])
def test_a_users_own_policy_trains_and_loads(policy, key):
    model = DUAL_CLIP.make(DUAL_CLIP.env(spaces.Dict({key: VECTOR})), policy=policy).learn(16)
    model.save("model")
    assert type(model.policy) is model.policy_class is policy
    assert_identical(weights(DUAL_CLIP.cls.load("model")), weights(model))


@pytest.mark.parametrize("subject", [DUAL_CLIP, RAINBOW], ids=str)
def test_sizes_that_add_up_past_their_dtype_train_as_wide_ones_do(subject, backend):
    def trained(dtype):
        observations, actions = (spaces.MultiDiscrete([100, 100, 100], dtype) for _ in range(2))
        env = Strict(spaces.Dict(cell=observations), actions if subject.on_policy else spaces.Discrete(2))
        return weights(subject.make(env, backend=backend).learn(16))

    assert_identical(trained(np.int8), trained(np.int64))


def test_bounds_that_stand_for_no_limit_train_on_policy(backend):
    model = DUAL_CLIP.make(Noise(action_space=spaces.Box(-3.4e38, 3.4e38, (1,))), backend=backend).learn(16)
    assert np.abs(model.rollout_buffer.actions).max() < 10


@pytest.mark.parametrize("subject", [DUAL_CLIP, HUBER_TD3], ids=str)
def test_both_backends_agree_on_odd_spaces(subject):
    parts = {"type": spaces.Discrete(3, dtype=np.uint8), "arm.pos": VECTOR, "level": spaces.Box(-1, 1, ())}
    actions = spaces.Box(np.array([0, 2]), np.array([5, 2]), dtype=int)
    models = (subject.make(Strict(spaces.Dict(**parts), actions), backend=name) for name in ("torch", "fused"))
    assert_agree(*(weights(model.learn(32)) for model in models))


def test_a_rollout_keeps_the_samples_that_were_rounded_for_the_env(backend):
    env = Strict(action_space=spaces.Box(0, 5, (1,), int))
    model = DUAL_CLIP.make(env, backend=backend, learning_rate=1e-12).learn(16)
    assert np.array_equal(np.rint(model.rollout_buffer.actions).clip(0, 5).reshape(16, 1), env.actions)
    assert abs(logs(model)["train/approx_kl"]) < 1e-6


def test_replay_holds_the_whole_numbers_that_the_env_was_given(backend):
    env = Strict(action_space=spaces.Box(np.array([-100, 1]), np.array([100, 1]), dtype=np.int8))
    noise = NormalActionNoise(np.zeros(2), np.ones(2) / 4)
    model = HUBER_TD3.make(env, backend=backend, action_noise=noise).learn(30)
    given, stored = np.array(env.actions), model.replay_buffer.actions[:30, 0]
    np.testing.assert_allclose(stored[:, 0], given[:, 0] / 100, atol=1e-6)
    assert (given[:, 1] == 1).all()
    assert stored[:, 1].std() > 0.3


def test_a_replay_buffer_that_was_saved_with_whole_actions_opens():
    env = Strict(action_space=spaces.Box(0, 5, (1,), int))
    save_to_pkl("replay", ReplayBuffer(50, env.observation_space, env.action_space))
    (model := HUBER_SAC.make(env)).load_replay_buffer("replay")
    stored = model.learn(12).replay_buffer.actions[:12, 0]
    np.testing.assert_allclose(stored, np.array(env.actions) / 2.5 - 1, atol=1e-6)


def test_a_policy_for_odd_keys_opens_without_its_model():
    env = NORM_A2C.env(spaces.Dict({"arm.pos": VECTOR, "level": spaces.Box(-1, 1, ())}), TORQUE)
    (policy := NORM_A2C.make(env).policy).save("policy.pth")
    observation, _ = env.reset(seed=0)
    opened = type(policy).load("policy.pth")
    assert np.array_equal(*(each.predict(observation, deterministic=True)[0] for each in (policy, opened)))
