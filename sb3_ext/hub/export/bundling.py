"""Building a bundle in memory, and checking that the agent rebuilt from it acts like the original."""

from importlib.metadata import version
from typing import NamedTuple

from sb3_ext._errors import UsageError
from sb3_ext._options import later_defaults
from sb3_ext.config.arrays import arrays_in, with_references
from sb3_ext.config.options import options_for
from sb3_ext.config.settings import LATER_SETTINGS
from sb3_ext.hub.export.specs import AgentSpec
from sb3_ext.resuming.identity import versions
from sb3_ext.runs.agent import Agent
from sb3_ext.runs.bundles import loading, model_state
from sb3_ext.runs.bundles.manifest import FORMAT_VERSION, WEIGHTS, Checksum, Manifest, parse_manifest, to_json
from sb3_ext.runs.bundles.spaces import describe_if_possible, describe_space
from sb3_ext.runs.bundles.trust import Trust
from sb3_ext.runs.matching import actions_match


class Bundle(NamedTuple):
    manifest: Manifest
    weights: bytes
    agent: Agent
    """It is built from the manifest and the weights alone, so what is scored is exactly what is published."""
    had_demonstrations: bool = False


def build_bundle(spec: AgentSpec, source: str) -> Bundle:
    model = spec.model
    if any(not each.isfinite().all() for each in model.policy.parameters()):
        raise UsageError(f"{source} has weights that are NaN or infinite.")
    weights = model_state.save_tensors(model)
    contrib = {"sb3-contrib": version("sb3-contrib")} if spec.algorithm.package == "sb3_contrib" else {}
    # An earlier release can open the bundle unless it needs an option that is new to it.
    implied = (later_defaults(options_for(spec.algorithm)) | LATER_SETTINGS).items()
    arrays = {each.file_name: each.require().content for each in arrays_in(spec.entry).values()}
    fields = {
        "format": FORMAT_VERSION if arrays else 1,
        "algorithm": spec.algorithm.name,
        "env": spec.env_id,
        "config": {name: value for name, value in with_references(spec.entry).items() if (name, value) not in implied},
        "schedules": spec.schedules,
        "observation_space": describe_space(model.observation_space),
        "action_space": describe_space(model.action_space),
        "env_observation_space": describe_if_possible(spec.env_observation_space),
        "normalization": spec.statistics,
        "progress": model_state.read_progress(model).model_dump(),
        "versions": versions() | contrib,
        "files": {name: Checksum.of(each).model_dump() for name, each in (arrays | {WEIGHTS: weights}).items()},
    }
    manifest, trust = parse_manifest(to_json(fields), source), Trust(spec.classes, remote_code=True)
    config = loading.trusted_config(manifest, trust, source, arrays.__getitem__)
    agent = Agent(*loading.rebuild(manifest, config, weights, trust, str(model.device)))
    has_same_space = describe_space(model.observation_space) == describe_space(agent.model.observation_space)
    if not (has_same_space and actions_match(model, agent.model)):
        raise UsageError(
            f"{source} gives other actions when it is rebuilt from its options and weights. If you changed its policy "
            "after constructing it, make that change in a policy class of your own."
        )
    return Bundle(manifest, weights, agent, hasattr(model, "_sampler") and model._sampler.has_demonstrations())
