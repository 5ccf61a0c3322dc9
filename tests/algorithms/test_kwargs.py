"""The types of the constructors' keywords."""

import inspect
from typing import get_type_hints

import pytest
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3

from sb3_ext.algorithms import kwargs

pytestmark = pytest.mark.quick

OUR_KEYWORDS = (
    "normalize_observations",
    "normalize_actions",
    "normalize_returns",
    "layer_norm",
    "prioritized_replay",
    "use_action_masks",
    "rnd_coef",
    "demonstrations",
    "demo_ratio",
)


@pytest.mark.parametrize(
    ("typed", "parent"),
    [
        (kwargs.PPOKwargs, PPO),
        (kwargs.A2CKwargs, A2C),
        (kwargs.TD3Kwargs, TD3),
        (kwargs.DDPGKwargs, DDPG),
        (kwargs.SACKwargs, SAC),
        (kwargs.DQNKwargs, DQN),
    ],
)
def test_keyword_types_are_the_parents(typed, parent):
    theirs = {name: each.annotation for name, each in inspect.signature(parent).parameters.items()}
    del theirs["policy"], theirs["env"]
    ours = {name: kind for name, kind in get_type_hints(typed).items() if not name.startswith(OUR_KEYWORDS)}
    assert ours == theirs
