"""The policies that SB3 does not have. The names in ``__all__`` are public."""

from sb3_ext.policies.discrete_sac import DiscreteSACCnnPolicy, DiscreteSACMultiInputPolicy, DiscreteSACPolicy
from sb3_ext.policies.dqn import ExtDQNCnnPolicy, ExtDQNMultiInputPolicy, ExtDQNPolicy
from sb3_ext.policies.recurrent import RecurrentDQNCnnPolicy, RecurrentDQNMultiInputPolicy, RecurrentDQNPolicy
from sb3_ext.policies.recurrent_actor_critics import (
    RecurrentSACCnnPolicy,
    RecurrentSACMultiInputPolicy,
    RecurrentSACPolicy,
    RecurrentTD3CnnPolicy,
    RecurrentTD3MultiInputPolicy,
    RecurrentTD3Policy,
)
from sb3_ext.policies.recurrent_ppo import RecurrentPPOCnnPolicy, RecurrentPPOMultiInputPolicy, RecurrentPPOPolicy
from sb3_ext.policies.value_sac import ValueSACCnnPolicy, ValueSACMultiInputPolicy, ValueSACPolicy

__all__ = [
    "DiscreteSACCnnPolicy",
    "DiscreteSACMultiInputPolicy",
    "DiscreteSACPolicy",
    "ExtDQNCnnPolicy",
    "ExtDQNMultiInputPolicy",
    "ExtDQNPolicy",
    "RecurrentDQNCnnPolicy",
    "RecurrentDQNMultiInputPolicy",
    "RecurrentDQNPolicy",
    "RecurrentPPOCnnPolicy",
    "RecurrentPPOMultiInputPolicy",
    "RecurrentPPOPolicy",
    "RecurrentSACCnnPolicy",
    "RecurrentSACMultiInputPolicy",
    "RecurrentSACPolicy",
    "RecurrentTD3CnnPolicy",
    "RecurrentTD3MultiInputPolicy",
    "RecurrentTD3Policy",
    "ValueSACCnnPolicy",
    "ValueSACMultiInputPolicy",
    "ValueSACPolicy",
]
