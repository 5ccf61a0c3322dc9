"""Starting a new run from a trained model: its settings, weights, optimisers and statistics."""

import logging
from typing import Any

import torch

from sb3_ext._errors import UsageError
from sb3_ext._options import FIXED
from sb3_ext.config.config import Config
from sb3_ext.config.options import options_for
from sb3_ext.config.registry import Algorithm
from sb3_ext.config.settings import Settings
from sb3_ext.loops.base import Loop
from sb3_ext.loops.off_policy import OffPolicyLoop
from sb3_ext.runs.agent import Agent
from sb3_ext.runs.bundles import model_state
from sb3_ext.runs.environments import resolve_calls
from sb3_ext.runs.live.configs import with_model_options
from sb3_ext.runs.matching import actions_match, space_difference
from sb3_ext.runs.model_factory import default_eval_freq
from sb3_ext.runs.normalization import apply_statistics

_SHAPING = ("policy_class", "policy_kwargs", "rnd_coef", "ent_coef")

logger = logging.getLogger("sb3_ext")


def inherited_settings(agent: Agent, algorithm: Algorithm) -> dict[str, Any]:
    """Return the config entry that the new run starts from."""
    config, trained_by = agent._config, agent._config.algorithm.class_name
    if trained_by not in getattr(algorithm.load_class(), "_loads", (algorithm.class_name,)):
        raise UsageError(f"The model was trained by {trained_by}, so {algorithm.label} cannot go on from it.")
    if config.classes is not None:  # A bundle's wrappers must be trusted before a config may import them.
        resolve_calls(config, "env_wrapper")
    entry = (config if config.built_the_model else with_model_options(config, agent.model)).entry()
    del entry["seed"]  # The same one would repeat the episodes that the model has seen.
    if entry["eval_freq"] == default_eval_freq(entry["n_timesteps"]):
        del entry["eval_freq"]
    known = {*Settings.model_fields, *options_for(algorithm)}
    return {name: value for name, value in entry.items() if name in known}


def exploration_overrides(agent: Agent, algorithm: Algorithm) -> dict[str, Any]:
    """A fresh schedule of epsilon would act at random. This goes on top of a config, which may spell that out."""
    has_epsilon = "exploration_initial_eps" in options_for(algorithm)
    return {"exploration_initial_eps": float(agent.model.exploration_final_eps)} if has_epsilon else {}


def take_over(model: Any, config: Config, agent: Agent) -> None:
    """Give a new model all that the agent's has learned, and none of its progress."""
    source = agent.model
    if difference := space_difference(source, model.env):
        raise UsageError(f"The model cannot go on in {config.env_id}: {difference}.")
    fixed = ["use_sde", *(name for name, option in options_for(config.algorithm.base).items() if FIXED in option.marks)]
    optimizers = [each.policy.optimizer_class for each in (source, model)]
    if changed := _changed(source, model, fixed) + ["policy_kwargs.optimizer_class"] * (len(set(optimizers)) > 1):
        raise UsageError(f"{changed[0]} cannot be changed, since it shaped the trained model's networks or optimiser.")
    try:
        model_state.copy_learned_state(source, model)
        if not actions_match(source, model):
            raise ValueError("it would act otherwise")
    except ValueError as error:
        names = ", ".join(_changed(source, model, _SHAPING)).replace("policy_class", "policy")
        advice = f" Leave {names} as the model has it." if names else ""
        raise UsageError(
            f"The trained weights do not fit the model that this config builds: {error}.{advice}"
        ) from None
    apply_statistics(model.env, agent._statistics(), training=True)
    if isinstance(getattr(model, "ent_coef_tensor", None), torch.Tensor):  # SB3 saves a fixed ent_coef as a weight.
        model.ent_coef_tensor.fill_(float(model.ent_coef))
    if isinstance(model, Loop):
        model._backend_choice.reconsider()
    if _changed(source, model, ["normalize_returns"]):
        logger.warning(
            "normalize_returns has changed, so the critic's values are in other units until it relearns them."
        )


def _changed(source: Any, model: Any, names: Any) -> list[str]:
    """SB3's classes lack our options, which means that they are off."""
    return [name for name in names if (getattr(source, name, None) or None) != (getattr(model, name, None) or None)]


def skip_random_actions(model: Any) -> None:
    """Let the policy fill the replay buffer. Updates still wait for ``learning_starts``, or they would overfit."""
    if isinstance(model, OffPolicyLoop):
        model._starts_trained = True
    elif hasattr(cls := type(model), "_sample_action"):

        def sample_action(self: Any, _: int, *args: Any, **kwargs: Any) -> Any:
            return cls._sample_action(self, 0, *args, **kwargs)

        # An attribute of the model would be pickled into its zips.
        model.__class__ = type(cls.__name__, (cls,), {"_sample_action": sample_action})
