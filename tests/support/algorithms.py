"""The table of algorithms that the shared suites run over, and ways to compare models."""

import copy
import tempfile
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from sb3_ext import (
    CategoricalDQN,
    DiscreteSAC,
    DoubleDQN,
    DQfD,
    DualClipPPO,
    HuberDDPG,
    HuberSAC,
    HuberTD3,
    Rainbow,
    RecurrentDQN,
    RecurrentDualClipPPO,
    RecurrentSAC,
    RecurrentTD3,
    ReturnNormA2C,
    ValueClipPPO,
    ValueSAC,
)
from sb3_ext.demonstrations.sources import named
from sb3_ext.fused import ENGINES
from tests.support.envs import TORQUE, VECTOR, Noise

DISCRETE = (spaces.Discrete(3), spaces.Discrete(3, start=-5))
CONTINUOUS = (TORQUE,)
ANY_ACTION = (
    *DISCRETE,
    TORQUE,
    spaces.MultiDiscrete([2, 4]),
    spaces.MultiDiscrete([3, 3], start=[-1, 7]),
    spaces.MultiBinary(3),
)
SHORT_PPO = {"n_steps": 16, "batch_size": 8, "n_epochs": 2}
SHORT_REPLAY = {"learning_starts": 10, "batch_size": 8, "buffer_size": 300}
SHORT_DQN = {**SHORT_REPLAY, "train_freq": 1, "target_update_interval": 6}


@dataclass(frozen=True)
class Subject:
    cls: type
    action_spaces: tuple
    short: dict = field(default_factory=dict)
    """Options under which a few dozen steps hold several updates."""
    parent: Any = None
    off: dict = field(default_factory=dict)
    """Options that switch every addition off."""

    def __str__(self):
        return self.cls.__name__

    @property
    def on_policy(self):
        return issubclass(self.cls, OnPolicyAlgorithm)

    @property
    def has_engine(self):
        inherits = any(base.__name__ == name.partition(":")[2] for base in self.cls.__mro__ for name in ENGINES)
        return inherits and self not in WITH_MEMORY

    def env(self, observation_space=VECTOR, action_space=None):
        return Noise(observation_space, self.action_spaces[0] if action_space is None else action_space)

    def make(self, env=None, *, cls=None, policy=None, policy_kwargs=None, **options):
        env = self.env() if env is None else env
        is_dict = isinstance(getattr(env, "observation_space", None), spaces.Dict)
        policy = policy or ("MultiInputPolicy" if is_dict else "MlpPolicy")
        policy_kwargs = {"net_arch": [16, 8], **(policy_kwargs or {})}
        return (cls or self.cls)(policy, env, policy_kwargs=policy_kwargs, **{"seed": 0, **self.short, **options})


def played(env, steps=24):
    """Demonstrations of an env's best actions if it knows them, and otherwise of its first legal one or random ones."""
    rows, (seen, _), space, rng = [], env.reset(seed=0), env.action_space, np.random.default_rng(0)
    for _ in range(steps):
        masks = np.array(env.action_masks() if hasattr(env, "action_masks") else [True] * getattr(space, "n", 1))
        if hasattr(env, "best_action"):
            action = env.best_action(env.sign)
        elif isinstance(space, spaces.Box):
            action = (space.low + rng.random(space.shape) * (space.high - space.low)).astype(space.dtype)
        else:
            action = space.start + masks.argmax()
        following, reward, terminated, truncated, _ = env.step(action)
        row = {"actions": action, "rewards": reward, "terminations": terminated, "truncations": truncated}
        row |= {"action_masks": masks, "next_action_masks": getattr(env, "action_masks", masks.copy)()}
        rows.append(row | named("observations", seen) | named("next_observations", following))
        seen = env.reset()[0] if terminated or truncated else following
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


class Demonstrated(Subject):
    """Gets a file of demonstrations for whatever env it is given."""

    def make(self, env=None, **options):
        env = self.env() if env is None else env
        if "demonstrations" not in options:
            like = env if hasattr(env, "best_action") else Noise(env.observation_space, env.action_space)
            np.savez(path := tempfile.mkstemp(".npz", dir=".")[1], **played(copy.deepcopy(like)))
            options["demonstrations"] = path
        return super().make(env, **options)


DUAL_CLIP = Subject(DualClipPPO, ANY_ACTION, SHORT_PPO, PPO, {"dual_clip": None})
VALUE_CLIP = Subject(ValueClipPPO, ANY_ACTION, SHORT_PPO, PPO, {"value_clip": None, "normalize_returns": False})
NORM_A2C = Subject(ReturnNormA2C, ANY_ACTION, {"n_steps": 8}, A2C, {"normalize_returns": False})
HUBER_TD3 = Subject(HuberTD3, CONTINUOUS, SHORT_REPLAY, TD3, {"huber_delta": None})
DISCRETE_SAC = Subject(DiscreteSAC, DISCRETE, {**SHORT_REPLAY, "train_freq": 1})
HUBER_DDPG = Subject(HuberDDPG, CONTINUOUS, SHORT_REPLAY, DDPG, {"huber_delta": None})
HUBER_SAC = Subject(HuberSAC, CONTINUOUS, SHORT_REPLAY, SAC, {"huber_delta": None})
VALUE_SAC = Subject(ValueSAC, CONTINUOUS, SHORT_REPLAY)
DOUBLE_DQN = Subject(DoubleDQN, DISCRETE, SHORT_DQN, DQN, {"double_q": False})
CATEGORICAL = Subject(CategoricalDQN, DISCRETE, SHORT_DQN)
RAINBOW = Subject(Rainbow, DISCRETE, SHORT_DQN)
DQFD = Demonstrated(DQfD, DISCRETE, {**SHORT_DQN, "pretrain_steps": 3})
RECURRENT = Subject(RecurrentDQN, DISCRETE, {**SHORT_DQN, "sequence_length": 3, "burn_in": 2})
SHORT_SEQUENCES = {**SHORT_REPLAY, "batch_size": 4, "train_freq": 2, "sequence_length": 3, "burn_in": 2}
RECURRENT_PPO = Subject(RecurrentDualClipPPO, ANY_ACTION, {**SHORT_PPO, "sequence_length": 3})
RECURRENT_SAC = Subject(RecurrentSAC, CONTINUOUS, SHORT_SEQUENCES)
RECURRENT_TD3 = Subject(RecurrentTD3, CONTINUOUS, SHORT_SEQUENCES)

# The suites that run over these expect a fused engine and the default sampler.
SUBJECTS = [DUAL_CLIP, VALUE_CLIP, NORM_A2C, HUBER_TD3, DISCRETE_SAC]
SUBJECTS += [HUBER_DDPG, HUBER_SAC, VALUE_SAC, DOUBLE_DQN, CATEGORICAL, RAINBOW]
ON_POLICY = [subject for subject in SUBJECTS if subject.on_policy]
OFF_POLICY = [subject for subject in SUBJECTS if not subject.on_policy]
ACTOR_CRITICS = [subject for subject in OFF_POLICY if not issubclass(subject.cls, DQN)]
# Any class can join the suites that run over these, such as the SB3 contract.
WITH_MEMORY = [RECURRENT, RECURRENT_PPO, RECURRENT_SAC, RECURRENT_TD3]
EVERY_CLASS = [*SUBJECTS, DQFD, *WITH_MEMORY]
NEED_BOX_ACTIONS = {"TD3", "DDPG", "SAC", "TQC", "CrossQ"}
NEED_BOX_ACTIONS |= {str(subject) for subject in EVERY_CLASS if subject.action_spaces == CONTINUOUS}
WITH_PARENT = [subject for subject in SUBJECTS if subject.parent]
# These only change another class's defaults. A test leaves one out if those defaults do not affect what it checks.
PRESETS = [VALUE_CLIP, HUBER_DDPG, RAINBOW]


def without(subjects, *left_out):
    return [subject for subject in subjects if subject not in left_out]


def weights(model):
    return {name: tensor.clone() for name, tensor in model.policy.state_dict().items()}


def learned_state(model):
    """Weights and optimiser state, by name."""
    state = {}
    for name, entries in model.get_parameters().items():
        if "param_groups" in entries:
            moments = entries["state"].items()
            entries = {f"{index}.{key}": value for index, values in moments for key, value in values.items()}
        state |= {f"{name}.{key}": torch.as_tensor(value).clone() for key, value in entries.items()}
    return state | {
        name: getattr(model, name).detach().clone()
        for name in ["log_ent_coef"]
        if getattr(model, name, None) is not None
    }


def assert_identical(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def assert_agree(ours, theirs):
    """Equal to 0.2%. For a large weight that is a whole step of training, so hold weights closer by ``distance``."""
    torch.testing.assert_close(ours, theirs, rtol=2e-3, atol=3e-6)


def distance(ours, theirs):
    return max((ours[name] - theirs[name]).abs().max().item() for name in ours)


def logs(model):
    return {name: value for name, value in model.logger.name_to_value.items() if name.startswith("train/")}


class Calling(BaseCallback):
    """Calls the given functions with itself. Training goes on unless ``step`` returns False."""

    def __init__(self, step=None, rollout_end=None):
        super().__init__()
        self.step, self.rollout_end = step, rollout_end

    def _on_step(self):
        return self.step is None or self.step(self) is not False

    def _on_rollout_end(self):
        if self.rollout_end is not None:
            self.rollout_end(self)


def set_output(layer, values):
    """Make a linear layer give these outputs whatever its input."""
    with torch.no_grad():
        layer.weight.zero_()
        layer.bias.copy_(torch.as_tensor(values))


def linear_layers(module):
    return [layer for layer in module.modules() if isinstance(layer, torch.nn.Linear)]


def set_last_output(network, values):
    """Make a network give these outputs whatever its input."""
    set_output(linear_layers(network)[-1], values)


def acting_module(model):
    """The module whose optimiser trains the layers that choose actions."""
    return getattr(model, "actor", model.policy)


def first_layer(model):
    return linear_layers(acting_module(model))[0]
