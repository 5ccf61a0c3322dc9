"""Building a bundle in memory, and checking that the agent rebuilt from it acts like the original."""

from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from sb3_ext._errors import UsageError
from sb3_ext._options import later_defaults
from sb3_ext.config.options import options_for
from sb3_ext.hub.export.specs import AgentSpec
from sb3_ext.loops.rng import RngState
from sb3_ext.resuming.identity import versions
from sb3_ext.runs.agent import Agent
from sb3_ext.runs.bundles import loading, model_state
from sb3_ext.runs.bundles.manifest import FORMAT_VERSION, WEIGHTS, Checksum, Manifest, parse_manifest, to_json
from sb3_ext.runs.bundles.spaces import describe_space
from sb3_ext.runs.bundles.trust import Trust

_N_TEST_OBSERVATIONS, _HUGE = 32, 1e6


class Bundle(NamedTuple):
    manifest: Manifest
    weights: bytes
    agent: Agent
    """It is built from the manifest and the weights alone, so what is scored is exactly what is published."""


def build_bundle(spec: AgentSpec, source: str) -> Bundle:
    model = spec.model
    if any(not each.isfinite().all() for each in model.policy.parameters()):
        raise UsageError(f"{source} has weights that are NaN or infinite.")
    weights = model_state.save_tensors(model)
    contrib = {"sb3-contrib": version("sb3-contrib")} if spec.algorithm.package == "sb3_contrib" else {}
    # An earlier release can open the bundle unless it needs an option that is new to it.
    implied = later_defaults(options_for(spec.algorithm)).items()
    fields = {
        "format": FORMAT_VERSION,
        "algorithm": spec.algorithm.name,
        "env": spec.env_id,
        "config": {name: value for name, value in spec.entry.items() if (name, value) not in implied},
        "schedules": spec.schedules,
        "observation_space": describe_space(model.observation_space),
        "action_space": describe_space(model.action_space),
        "normalization": spec.statistics,
        "progress": model_state.read_progress(model).model_dump(),
        "versions": versions() | contrib,
        "files": {WEIGHTS: Checksum.of(weights).model_dump()},
    }
    manifest, trust = parse_manifest(to_json(fields), source), Trust(spec.classes, remote_code=True)
    config = loading.trusted_config(manifest, trust, source)
    agent = Agent(*loading.rebuild(manifest, config, weights, trust, str(model.device)))
    if not _actions_match(model, agent.model):
        raise UsageError(
            f"{source} gives other actions when it is rebuilt from its options and weights. If you changed its policy "
            "after constructing it, make that change in a policy class of your own."
        )
    return Bundle(manifest, weights, agent)


def _actions_match(original: Any, rebuilt: Any) -> bool:
    """Compare actions on random observations, to catch changes that no option records, such as a swapped layer."""
    if describe_space(original.observation_space) != describe_space(rebuilt.observation_space):
        return False
    (space := batch_space(_without_huge_bounds(rebuilt.observation_space), _N_TEST_OBSERVATIONS)).seed(0)
    observations, rng_state, actions = space.sample(), RngState.capture(), []
    for policy in (original.policy, rebuilt.policy):
        was_training = policy.training
        actions.append(policy.predict(observations, deterministic=True)[0])
        policy.set_training_mode(was_training)
        rng_state.restore()
    return bool(np.allclose(actions[0], actions[1], rtol=1e-4, atol=1e-5, equal_nan=True))


def _without_huge_bounds(space: spaces.Space[Any]) -> spaces.Space[Any]:
    """Make huge bounds infinite. Many envs use the largest float to mean no bound, and such samples overflow."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _without_huge_bounds(part)) for key, part in space.items()])
    if not isinstance(space, spaces.Box) or space.dtype not in (np.float32, np.float64):
        return space
    low, high = np.where(space.low < -_HUGE, -np.inf, space.low), np.where(space.high > _HUGE, np.inf, space.high)
    return spaces.Box(low, high, space.shape, low.dtype.type)
