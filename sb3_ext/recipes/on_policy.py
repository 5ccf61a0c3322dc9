"""The recipes of the on-policy classes."""

from sb3_ext.recipes.recipe import COMMON, FALLING_RATE, MASKS, PREVIOUS_ACTION, Recipe, Setting, Task

_ROLLOUT_STEPS = 2048
_A2C_ROLLOUT_STEPS = 64


def _log_std(task: Task) -> float | None:
    return -0.5 if task.is_continuous and not task.chosen.get("use_sde") else None


def _has_many_actuators(task: Task) -> bool:
    return task.is_continuous and task.action_size >= 3


def _n_steps(task: Task, transitions: int = _ROLLOUT_STEPS) -> int:
    """It is a multiple of 16, so that the minibatches are of one size with any number of envs."""
    return 16 * max(round(transitions / 16 / task.n_envs), 1)


def _batch_size(task: Task) -> int:
    transitions = int(task.chosen.get("n_steps", _n_steps(task))) * task.n_envs
    return max(transitions // (8 if _has_many_actuators(task) else 16), 2)


def _recurrent_n_steps(task: Task) -> int:
    """A rollout's end cuts every sequence, so with many envs it must be long enough for one."""
    return max(_n_steps(task, _ROLLOUT_STEPS // 2), int(task.chosen.get("sequence_length", 32)))


def _recurrent_batch_size(task: Task) -> int:
    return max(int(task.chosen.get("n_steps", _recurrent_n_steps(task))) * task.n_envs // 4, 2)


_ON_POLICY: Recipe = {
    **COMMON,
    **MASKS,
    "normalize_actions": Setting(True, "The initial policy then explores the whole range of each action."),
    "n_envs": Setting(8, "One pass of the network serves all the envs, and their steps are less alike."),
    "learning_rate": FALLING_RATE,
    "policy_kwargs.log_std_init": Setting(_log_std, "Fewer early actions are clipped than with SB3's 0."),
}

PPO: Recipe = {
    **_ON_POLICY,
    "learning_rate": Setting(
        lambda task: FALLING_RATE.value if _has_many_actuators(task) else "lin_2e-3_2e-4",
        "Precise control in few steps needs a high rate. It ends low to converge, but above 0 for a second `learn`.",
    ),
    "n_steps": Setting(_n_steps, "A rollout has about 2,048 transitions. Half of that learned less."),
    "batch_size": Setting(_batch_size, "It is a 16th of a rollout, or an 8th where more actions make gradients noisy."),
    "gamma": Setting(
        lambda task: 0.99 if _has_many_actuators(task) else 0.995,
        "A long horizon reaches delayed rewards. Locomotion learns better with less variance.",
    ),
    "gae_lambda": Setting(
        lambda task: 0.92 if _has_many_actuators(task) else 0.95, "It follows `gamma`, for the same reason."
    ),
    "vf_coef": Setting(0.25, "The critic's gradient then takes less of the norm that is clipped."),
    "recompute_advantage": Setting(True, "Later epochs then use the critic that earlier ones have improved."),
    "policy_kwargs.net_arch": Setting(
        lambda task: {"pi": [64, 64], "vf": [64, 64] if _has_many_actuators(task) else [128, 128]},
        "A wider critic helps precise control, and did not help locomotion. The actor gains nothing from more units.",
    ),
    "policy_kwargs.activation_fn": Setting("nn.Tanh", "It is SB3's. With ReLU, PPO often never found a sparse reward."),
}

RECURRENT_PPO: Recipe = {
    **PPO,
    **PREVIOUS_ACTION,
    "n_steps": Setting(_recurrent_n_steps, "A rollout has about 1,024 transitions, so that its states stay fresh."),
    "batch_size": Setting(_recurrent_batch_size, "It is a quarter of a rollout. A sequence's steps are much alike."),
    "gamma": Setting(0.99, "With hidden state, a longer horizon learned more slowly."),
    "target_kl": Setting(0.02, "Without it, a policy that had solved its task could lose it again."),
}

A2C: Recipe = {
    **_ON_POLICY,
    "n_steps": Setting(
        lambda task: max(_A2C_ROLLOUT_STEPS // task.n_envs, 8), "A2C takes one gradient step for each rollout."
    ),
    "gae_lambda": Setting(0.92, "It gives advantages of less variance than SB3's 1."),
    "normalize_advantage": Setting(True, "Otherwise the actor's gradient has the units of the rewards."),
}
