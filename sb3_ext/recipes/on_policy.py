"""The recipes of the on-policy classes."""

from sb3_ext.recipes.recipe import COMMON, MASKS, Recipe, Setting, Task


def _log_std(task: Task) -> float | None:
    return -0.5 if task.is_continuous and not task.chosen.get("use_sde") else None


_ON_POLICY: Recipe = {
    **COMMON,
    **MASKS,
    "normalize_actions": Setting(True, "The first policy then explores the whole range of each action."),
    "n_envs": Setting(8, "One pass of the network serves all the envs, and their steps are less alike."),
    "policy_kwargs.log_std_init": Setting(_log_std, "Fewer of the first actions are clipped than with SB3's 0."),
}

PPO: Recipe = {
    **_ON_POLICY,
    "n_steps": Setting(lambda task: max(1024 // task.n_envs, 8), "x"),
    "batch_size": Setting(128, "x"),
    "learning_rate": Setting("lin_1e-3_1e-4", "x"),
    "gae_lambda": Setting(0.92, "x"),
    "vf_coef": Setting(0.25, "x"),
    "recompute_advantage": Setting(True, "x"),
}

A2C: Recipe = {
    **_ON_POLICY,
    "n_steps": Setting(lambda task: max(64 // task.n_envs, 8), "x"),
    "learning_rate": Setting("lin_1e-3_1e-4", "x"),
    "gae_lambda": Setting(0.92, "x"),
    "normalize_advantage": Setting(True, "x"),
}
