"""The recipes of the off-policy classes."""

from sb3_ext.buffers.memory import bytes_of
from sb3_ext.recipes.recipe import COMMON, MASKS, Recipe, Setting, Task, WarmUp, without

_BUFFER_BYTES = 2 * 10**9


def _buffer_size(task: Task) -> int:
    return max(min(10**6, _BUFFER_BYTES // (2 * bytes_of(task.observation_space))), task.n_envs)


_OFF_POLICY: Recipe = {
    **COMMON,
    "n_envs": Setting(4, "x"),
    "train_freq": Setting(lambda task: max(4 // task.n_envs, 1), "x"),
    "gradient_steps": Setting(lambda task: max(task.n_envs // 2, 2), "x"),
    "learning_starts": Setting(WarmUp(share=0.1, most=1000), "x"),
    "buffer_size": Setting(_buffer_size, "x"),
    "batch_size": Setting(128, "x"),
    "learning_rate": Setting("lin_1e-3_1e-4", "x"),
    "n_steps": Setting(3, "x"),
    "layer_norm": Setting(True, "x"),
    "policy_kwargs.net_arch": Setting([128, 128], "x"),
}

SAC: Recipe = {
    **_OFF_POLICY,
    "tau": Setting(0.01, "x"),
    "ent_coef": Setting("auto_0.01", "x"),
    "target_entropy": Setting(lambda task: -task.action_size / 2, "x"),
    "policy_delay": Setting(2, "x"),
}
VALUE_SAC = without(SAC, "policy_delay")

TD3: Recipe = {
    **_OFF_POLICY,
    "tau": Setting(0.02, "x"),
    "noise_type": Setting("normal", "x"),
    "noise_std": Setting(0.2, "x"),
}
DDPG = TD3

DISCRETE_SAC: Recipe = {
    **_OFF_POLICY,
    **MASKS,
    "policy_kwargs.net_arch": Setting([64, 64], "x"),
    "tau": Setting(0.02, "x"),
    "ent_coef": Setting("auto_0.01", "x"),
    "target_entropy_ratio": Setting(0.5, "x"),
}

_Q_LEARNING: Recipe = {
    **_OFF_POLICY,
    **MASKS,
    "policy_kwargs.net_arch": Setting([64, 64], "x"),
    "target_update_interval": Setting(200, "x"),
    "exploration_fraction": Setting(0.2, "x"),
    "exploration_final_eps": Setting(0.02, "x"),
}
RAINBOW: Recipe = {
    **_Q_LEARNING,
    "v_min": Setting(-5.0, "x"),
    "v_max": Setting(5.0, "x"),
}
CATEGORICAL_DQN = RAINBOW
DOUBLE_DQN = _Q_LEARNING
DQFD = _Q_LEARNING
RECURRENT_DQN = _Q_LEARNING
