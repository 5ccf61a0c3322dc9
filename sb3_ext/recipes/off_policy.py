"""The recipes of the off-policy classes."""

from sb3_ext.buffers.memory import bytes_of
from sb3_ext.functional.critics import LOSS_ADJUSTED
from sb3_ext.recipes.recipe import COMMON, FALLING_RATE, MASKS, PREVIOUS_ACTION, Recipe, Setting, Task, WarmUp, without

_BUFFER_BYTES = 2 * 10**9


def _buffer_size(task: Task) -> int:
    return max(min(10**6, _BUFFER_BYTES // (2 * bytes_of(task.observation_space))), task.n_envs)


def _train_freq(task: Task) -> int:
    return max(4 // task.n_envs, 1)


def _gradient_steps(task: Task) -> int:
    match task.chosen.get("train_freq", _train_freq(task)):
        case int(steps) | (int(steps), "step"):
            return (steps * task.n_envs + 1) // 2
    return -1  # The length of an episode is not known, so this takes an update for each transition.


def _sequence_train_freq(task: Task) -> int:
    return max(8 // task.n_envs, 1)


def _sequence_gradient_steps(task: Task) -> int:
    match task.chosen.get("train_freq", _sequence_train_freq(task)):
        case int(steps) | (int(steps), "step"):
            return max(steps * task.n_envs // 8, 1)
    return -1


def _td3_priorities(task: Task) -> str | None:
    return None if task.chosen.get("huber_delta", 1) is None else LOSS_ADJUSTED


def _td3_huber_delta(task: Task) -> float | None:
    if task.chosen.get("prioritized_replay", LOSS_ADJUSTED) != LOSS_ADJUSTED:
        return None
    return 0.03 if task.chosen["normalize_returns"] else 1.0


_OFF_POLICY: Recipe = {
    **COMMON,
    "n_envs": Setting(4, "One pass of the actor serves all the envs."),
    "train_freq": Setting(_train_freq, "Training follows every four transitions."),
    "gradient_steps": Setting(_gradient_steps, "That is one update for every two transitions."),
    "learning_starts": Setting(WarmUp(share=0.1, most=1000), "A tenth of the budget, and at most 1,000 steps."),
    "buffer_size": Setting(_buffer_size, "A million transitions, or as many as fit 2 GB of observations."),
    "batch_size": Setting(128, "An update costs half as much as with SB3's 256."),
    "learning_rate": FALLING_RATE,
    "n_steps": Setting(3, "A reward reaches earlier states in fewer updates. Five steps were too far off-policy."),
    "layer_norm": Setting(True, "It bounds the values of unseen actions, and it helped Rainbow."),
    "policy_kwargs.net_arch": Setting([128, 128], "It is enough for MuJoCo, at a quarter of the cost of 256 units."),
}
_DISCRETE: Recipe = {
    **_OFF_POLICY,
    **MASKS,
    "learning_rate": Setting("lin_2e-3_2e-4", "Discrete actions are stable at twice the learning rate."),
    "policy_kwargs.net_arch": Setting([64, 64], "Values for a few actions need fewer units."),
}
_INITIAL_TEMPERATURE = Setting(
    "auto_0.01", "Scaled rewards are small, and an initial temperature of 1 would outweigh them."
)
_TAU = "With fewer updates than SB3 takes, the target network must follow faster."

SAC: Recipe = {
    **_OFF_POLICY,
    "tau": Setting(0.01, _TAU),
    "ent_coef": _INITIAL_TEMPERATURE,
    "target_entropy": Setting(lambda task: -task.action_size / 2, "It keeps more exploration than SB3's -dim."),
    "policy_delay": Setting(2, "The actor then follows a better critic, and an update costs less."),
}
VALUE_SAC = without(SAC, "policy_delay")

TD3: Recipe = {
    **_OFF_POLICY,
    "tau": Setting(0.02, _TAU),
    "noise_type": Setting("normal", "SB3's default is no exploration at all."),
    "noise_std": Setting(0.2, "It is a tenth of each action's range."),
    "target_policy_noise": Setting(0.1, "SB3's 0.2 smooths the values too much for precise control."),
    "prioritized_replay": Setting(
        _td3_priorities,
        "Rare transitions with large errors are replayed more, with no bias. It needs the Huber loss.",
    ),
    "prioritized_replay_alpha": Setting(0.4, "It is the published value for loss-adjusted priorities."),
    "huber_delta": Setting(_td3_huber_delta, "Only errors above it get priority, and normalised errors are small."),
}
DDPG = without(TD3, "target_policy_noise")

_SEQUENCES: Recipe = {
    "train_freq": Setting(_sequence_train_freq, "Training follows every eight transitions."),
    "gradient_steps": Setting(_sequence_gradient_steps, "An LSTM's update is slow, and sees many steps."),
}
_RECURRENT_ACTOR_CRITIC: Recipe = {
    **_SEQUENCES,
    **PREVIOUS_ACTION,
    "batch_size": Setting(16, "It counts sequences of 16 steps."),
    "learning_rate": Setting("lin_2e-3_2e-4", "There are a quarter as many updates as without memory."),
    "tau": Setting(0.02, _TAU),
    "policy_kwargs.net_arch": Setting([64, 64], "The LSTM is a further layer."),
}
RECURRENT_SAC = SAC | _RECURRENT_ACTOR_CRITIC
RECURRENT_TD3 = TD3 | _RECURRENT_ACTOR_CRITIC

DISCRETE_SAC: Recipe = {
    **_DISCRETE,
    "tau": Setting(0.05, _TAU),
    "ent_coef": _INITIAL_TEMPERATURE,
    "target_entropy_ratio": Setting(0.5, "With less entropy, the buffer lacks the mistakes that the critic must see."),
}

_Q_LEARNING: Recipe = {
    **_DISCRETE,
    "target_update_interval": Setting(200, "SB3's 10,000 steps allow too few backups in a short training."),
    "exploration_fraction": Setting(0.2, "Exploration falls over the first fifth of the budget."),
    "exploration_final_eps": Setting(0.02, "Few random actions are left to disturb precise control."),
}
_SUPPORT = "Normalised returns lie within 5 of zero, and values that bootstrap through a time limit are larger."
_CATEGORICAL: Recipe = {"v_min": Setting(-10.0, _SUPPORT), "v_max": Setting(10.0, _SUPPORT)}
_MARGIN = Setting(0.05, "It is in the units of the normalised returns, where the default 0.8 is large.")
_NOISY = "Noisy layers explore, unless they are switched off."

DOUBLE_DQN = _Q_LEARNING
DQFD: Recipe = {
    **without(_Q_LEARNING, "n_steps"),
    "learning_starts": Setting(0, "The pretrained policy is better than random actions."),
    "exploration_initial_eps": Setting(0.02, "The demonstrations take the place of early exploration."),
    "margin": _MARGIN,
}
RECURRENT_DQN: Recipe = {
    **_Q_LEARNING,
    **_SEQUENCES,
    "batch_size": Setting(32, "It counts sequences of 16 steps."),
    "margin": _MARGIN,
    "policy_kwargs.net_arch": Setting([64], "The LSTM is the other layer."),
}
CATEGORICAL_DQN = _Q_LEARNING | _CATEGORICAL
RAINBOW: Recipe = {
    **CATEGORICAL_DQN,
    "exploration_initial_eps": Setting(lambda task: 0.0 if task.chosen.get("noisy", True) else 1.0, _NOISY),
    "exploration_final_eps": Setting(lambda task: 0.0 if task.chosen.get("noisy", True) else 0.02, _NOISY),
    "prioritized_replay_alpha": Setting(0.3, "Stronger priorities keep replaying the transitions that are noisy."),
}
