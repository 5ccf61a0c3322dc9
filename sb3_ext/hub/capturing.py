"""From a recipe to a manifest and weights, and from those to the agent that others will get."""

from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from sb3_ext._errors import UsageError
from sb3_ext.hub.recipes import Recipe
from sb3_ext.loops.rng import RngState
from sb3_ext.resuming.identity import versions
from sb3_ext.runs.agent import Agent
from sb3_ext.runs.bundles import learned, opening
from sb3_ext.runs.bundles.manifest import FORMAT_VERSION, WEIGHTS, Checksum, Manifest, parse_manifest, to_json
from sb3_ext.runs.bundles.spaces import describe_space
from sb3_ext.runs.bundles.trust import Trust

_PROBES, _WIDEST = 32, 1e6


class Captured(NamedTuple):
    manifest: Manifest
    weights: bytes
    agent: Agent
    """Rebuilt from the two, so what is scored is what is published, and nothing else of the original comes along."""


def capture(recipe: Recipe, source: str) -> Captured:
    model = recipe.model
    if any(not each.isfinite().all() for each in model.policy.parameters()):
        raise UsageError(f"{source} has weights that are NaN or infinite.")
    weights = learned.tensors_of(model)
    contrib = {"sb3-contrib": version("sb3-contrib")} if recipe.algorithm.package == "sb3_contrib" else {}
    fields = {
        "format": FORMAT_VERSION,
        "algorithm": recipe.algorithm.name,
        "env": recipe.env_id,
        "config": recipe.entry,
        "schedules": recipe.schedules,
        "observation_space": describe_space(model.observation_space).model_dump(),
        "action_space": describe_space(model.action_space).model_dump(),
        "normalization": recipe.statistics,
        "progress": learned.progress_of(model).model_dump(),
        "versions": versions() | contrib,
        "files": {WEIGHTS: Checksum.of(weights).model_dump()},
    }
    manifest, trust = parse_manifest(to_json(fields), source), Trust(recipe.classes, remote_code=True)
    config = opening.vetted_config(manifest, trust, source)
    agent = Agent(*opening.rebuild(manifest, config, weights, trust, str(model.device)))
    if not _act_alike(model, agent.model):
        raise UsageError(
            f"{source} acts otherwise when it is built again from its options and weights. If you changed its policy "
            "after constructing it, make that change in a policy class of your own."
        )
    return Captured(manifest, weights, agent)


def _act_alike(original: Any, rebuilt: Any) -> bool:
    """Catches what no option records, such as a layer that was swapped by hand."""
    if describe_space(original.observation_space) != describe_space(rebuilt.observation_space):
        return False
    (space := batch_space(_to_sample(rebuilt.observation_space), _PROBES)).seed(0)
    observations, generators, actions = space.sample(), RngState.capture(), []
    for policy in (original.policy, rebuilt.policy):
        was_training = policy.training
        actions.append(policy.predict(observations, deterministic=True)[0])
        policy.set_training_mode(was_training)
        generators.restore()
    return bool(np.allclose(actions[0], actions[1], rtol=1e-4, atol=1e-5, equal_nan=True))


def _to_sample(space: spaces.Space[Any]) -> spaces.Space[Any]:
    """Many envs write the largest float for no bound, and samples of that size overflow."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _to_sample(part)) for key, part in space.items()])
    if not isinstance(space, spaces.Box) or space.dtype not in (np.float32, np.float64):
        return space
    low, high = np.where(space.low < -_WIDEST, -np.inf, space.low), np.where(space.high > _WIDEST, np.inf, space.high)
    return spaces.Box(low, high, space.shape, low.dtype.type)
