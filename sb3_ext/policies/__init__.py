"""The policies that SB3 does not have. The names in ``__all__`` are public."""

from sb3_ext.policies.discrete_sac import DiscreteSACCnnPolicy, DiscreteSACMultiInputPolicy, DiscreteSACPolicy
from sb3_ext.policies.dqn import ExtDQNCnnPolicy, ExtDQNMultiInputPolicy, ExtDQNPolicy
from sb3_ext.policies.recurrent import RecurrentDQNCnnPolicy, RecurrentDQNMultiInputPolicy, RecurrentDQNPolicy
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
    "ValueSACCnnPolicy",
    "ValueSACMultiInputPolicy",
    "ValueSACPolicy",
]
