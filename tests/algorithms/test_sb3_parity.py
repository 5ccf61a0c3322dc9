"""With every addition off, on torch, a class gives the installed SB3's weights from the same seed."""

import functools
import inspect

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer, RolloutBuffer
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import SubprocVecEnv, VecNormalize

from tests.support.algorithms import (
    ANY_ACTION,
    DOUBLE_DQN,
    DUAL_CLIP,
    HUBER_SAC,
    HUBER_TD3,
    NORM_A2C,
    PRESETS,
    WITH_PARENT,
    Calling,
    assert_identical,
    distance,
    logs,
    weights,
    without,
)
from tests.support.envs import IMAGE, MIXED, TORQUE, VECTOR, several


class BatchNormExtractor(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 6)
        self.layers = torch.nn.Sequential(torch.nn.Linear(3, 6), torch.nn.BatchNorm1d(6), torch.nn.Dropout(0.2))

    def forward(self, observations):
        return self.layers(observations)


class SparseEmbeddingExtractor(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 4)
        self.table = torch.nn.Embedding(3, 4, sparse=True)

    def forward(self, observations):
        return self.table(observations.argmax(dim=1))


class RewardDoublingBuffer(RolloutBuffer):
    def add(self, obs, action, reward, *rest):
        super().add(obs, action, 2 * reward, *rest)


class RewardHalvingBuffer(ReplayBuffer):
    def sample(self, batch_size, env=None):
        samples = super().sample(batch_size, env)
        return samples._replace(rewards=samples.rewards / 2)


def assert_parity(subject, make_env=None, callback=None, steps=48, **options):
    models = []
    for own in ({"cls": subject.parent}, {"backend": "torch", **subject.off}):
        model = subject.make((make_env or subject.env)(), **own, **options)
        before = weights(model)
        model.learn(steps, callback, log_interval=None).env.close()
        models.append(model)
    theirs, ours = models
    assert distance(before, weights(ours)) > 1e-5
    assert_identical(weights(ours), weights(theirs))
    assert {name: logs(ours)[name] for name in logs(theirs)} == pytest.approx(logs(theirs), rel=1e-4, abs=1e-6)


@pytest.mark.parametrize("subject", WITH_PARENT, ids=str)
class TestEveryClass:
    @pytest.mark.quick
    def test_several_envs(self, subject):
        assert_parity(subject, lambda: several(subject.env), steps=96)

    def test_takes_the_parents_arguments_with_its_defaults(self, subject):
        env = subject.env()
        theirs, ours = subject.parent("MlpPolicy", env), subject.cls("MlpPolicy", env)
        plain = [name for name, value in vars(theirs).items() if isinstance(value, int | float | str | None)]
        names = set(inspect.signature(subject.parent).parameters) & set(plain)
        assert len(names) > 8
        assert {name: getattr(ours, name) for name in names} == {name: getattr(theirs, name) for name in names}


@pytest.mark.parametrize("subject", without(WITH_PARENT, *PRESETS), ids=str)
class TestEveryUpdateRule:
    @pytest.mark.parametrize("space", [VECTOR, MIXED, spaces.Discrete(5), spaces.MultiDiscrete([2, 3])], ids=str)
    def test_observations(self, subject, space):
        assert_parity(subject, lambda: subject.env(space))

    def test_images(self, subject):
        extractor = {"features_extractor_kwargs": {"features_dim": 8}}
        assert_parity(subject, lambda: subject.env(IMAGE), steps=16, policy="CnnPolicy", policy_kwargs=extractor)

    @pytest.mark.parametrize("space", [VECTOR, spaces.Dict(a=VECTOR, b=VECTOR)], ids=["flat", "dict"])
    def test_vec_normalize(self, subject, space):
        assert_parity(subject, lambda: VecNormalize(several(lambda: subject.env(space))), steps=96)

    def test_custom_extractor_with_batch_norm_and_dropout(self, subject):
        assert_parity(subject, policy_kwargs={"features_extractor_class": BatchNormExtractor})

    @pytest.mark.parametrize("optimizer", [torch.optim.SGD, torch.optim.AdamW, RMSpropTFLike])
    def test_optimizers(self, subject, optimizer):
        assert_parity(subject, policy_kwargs={"optimizer_class": optimizer, "optimizer_kwargs": {"weight_decay": 0.1}})

    def test_schedule(self, subject):
        assert_parity(subject, learning_rate=LinearSchedule(1e-2, 1e-4, 1.0))


@pytest.mark.parametrize("subject", [DUAL_CLIP, HUBER_TD3], ids=str)
def test_subprocess_envs(subject):
    assert_parity(subject, lambda: SubprocVecEnv([subject.env] * 2, "forkserver"), steps=64)


@pytest.mark.parametrize("subject", [DUAL_CLIP, NORM_A2C], ids=str)
class TestOnPolicy:
    @pytest.mark.parametrize(
        "space", [space for space in ANY_ACTION if not np.any(getattr(space, "start", 0))], ids=str
    )
    def test_actions(self, subject, space):
        assert_parity(subject, lambda: subject.env(action_space=space), ent_coef=0.1)

    @pytest.mark.parametrize("squash", [False, True])
    def test_gsde(self, subject, squash):
        make_env = functools.partial(subject.env, action_space=TORQUE)
        options = {"use_sde": True, "sde_sample_freq": 3, "ent_coef": 0.1, "policy_kwargs": {"squash_output": squash}}
        assert_parity(subject, make_env, **options)

    def test_custom_rollout_buffer(self, subject):
        assert_parity(subject, rollout_buffer_class=RewardDoublingBuffer)

    def test_callback_that_shapes_rewards(self, subject):
        assert_parity(subject, callback=Calling(lambda callback: callback.locals["rewards"].__iadd__(1)))

    @pytest.mark.parametrize("normalize", [False, True])
    def test_advantage_normalisation(self, subject, normalize):
        assert_parity(subject, normalize_advantage=normalize)


@pytest.mark.filterwarnings("ignore:You have specified a mini-batch size")
@pytest.mark.parametrize(
    "options",
    [{"clip_range_vf": 0.01}, {"target_kl": 1e-5}, {"batch_size": 5}, {"clip_range": LinearSchedule(0.01, 0.001, 1)}],
    ids=lambda options: next(iter(options)),
)
def test_ppo_options(options):
    assert_parity(DUAL_CLIP, learning_rate=0.01, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"n_steps": 3},
        {"train_freq": 4, "gradient_steps": -1, "policy_delay": 3},
        {"train_freq": (1, "episode"), "gradient_steps": 3, "learning_starts": 5},
        {"action_noise": NormalActionNoise(np.zeros(2), np.ones(2))},
        {"buffer_size": 16},
        {"optimize_memory_usage": True, "replay_buffer_kwargs": {"handle_timeout_termination": False}},
        {"replay_buffer_class": RewardHalvingBuffer},
        {"policy_kwargs": {"n_critics": 3}},
        {"policy_kwargs": {"features_extractor_class": SparseEmbeddingExtractor, "optimizer_class": torch.optim.SGD}},
        {"policy_kwargs": {"features_extractor_class": BatchNormExtractor, "share_features_extractor": True}},
    ],
    ids=lambda options: next(iter(options)),
)
def test_td3_options(options):
    assert_parity(HUBER_TD3, **options)


def test_td3_with_n_steps_and_noise_on_several_envs():
    noise = OrnsteinUhlenbeckActionNoise(np.zeros(2), np.ones(2))
    assert_parity(HUBER_TD3, lambda: several(HUBER_TD3.env), steps=120, n_steps=4, buffer_size=60, action_noise=noise)


@pytest.mark.parametrize("subject", [HUBER_TD3, HUBER_SAC, DOUBLE_DQN], ids=str)
def test_hindsight(subject):
    make_env = functools.partial(BitFlippingEnv, n_bits=4, continuous=subject is not DOUBLE_DQN, max_steps=4)
    assert_parity(subject, make_env, replay_buffer_class=HerReplayBuffer)


@pytest.mark.parametrize(
    ("subject", "options"),
    [
        (HUBER_SAC, {"ent_coef": 0.3}),
        (HUBER_SAC, {"ent_coef": "auto_0.3", "target_entropy": -5, "batch_size": 7}),
        (HUBER_SAC, {"use_sde": True, "sde_sample_freq": 2, "train_freq": 4, "use_sde_at_warmup": True}),
        (
            HUBER_SAC,
            {"policy_kwargs": {"features_extractor_class": BatchNormExtractor, "share_features_extractor": True}},
        ),
        (HUBER_SAC, {"n_steps": 3}),
        (DOUBLE_DQN, {"n_steps": 3, "batch_size": 7}),
        (DOUBLE_DQN, {"exploration_fraction": 0}),
        (DOUBLE_DQN, {"tau": 0.3, "max_grad_norm": 0.1, "exploration_final_eps": 0.5, "gradient_steps": 2}),
    ],
    ids=lambda value: str(value)[:20],
)
def test_sac_and_dqn_options(subject, options):
    assert_parity(subject, **options)
