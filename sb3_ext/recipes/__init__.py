"""Private. The settings that ``recommended`` chooses for each class, with the reason for each."""

from sb3_ext.recipes import off_policy, on_policy
from sb3_ext.recipes.recipe import Recipe

RECIPES: dict[str, Recipe] = {
    "DualClipPPO": on_policy.PPO,
    "ValueClipPPO": on_policy.PPO,
    "ReturnNormA2C": on_policy.A2C,
    "HuberSAC": off_policy.SAC,
    "ValueSAC": off_policy.VALUE_SAC,
    "HuberTD3": off_policy.TD3,
    "HuberDDPG": off_policy.DDPG,
    "DiscreteSAC": off_policy.DISCRETE_SAC,
    "Rainbow": off_policy.RAINBOW,
    "CategoricalDQN": off_policy.CATEGORICAL_DQN,
    "DoubleDQN": off_policy.DOUBLE_DQN,
    "DQfD": off_policy.DQFD,
    "RecurrentDQN": off_policy.RECURRENT_DQN,
    "RecurrentDualClipPPO": on_policy.RECURRENT_PPO,
    "RecurrentSAC": off_policy.RECURRENT_SAC,
    "RecurrentTD3": off_policy.RECURRENT_TD3,
}
