"""Publishing an agent."""

import tempfile
from os import PathLike
from pathlib import Path

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_ext._errors import UsageError
from sb3_ext._options import COUNT, check_values
from sb3_ext.hub import folders, packing, recipes
from sb3_ext.hub.capturing import capture
from sb3_ext.hub.cards import Card, facts_of
from sb3_ext.hub.live_curves import write_monitored_curve
from sb3_ext.hub.names import check_branch
from sb3_ext.hub.privacy import publishable
from sb3_ext.hub.repos import Repo
from sb3_ext.hub.uploading import Upload, require_login
from sb3_ext.runs.agent import Agent
from sb3_ext.runs.bundles.manifest import CARD, CURVE, is_bundle
from sb3_ext.runs.environments import Env


def push(
    run_or_model: str | Path | Agent | BaseAlgorithm,
    repo_id: str,
    *,
    private: bool = False,
    branch: str = "main",
    message: str | None = None,
    dry_run: str | Path | None = None,
    overwrite: bool = False,
    best: bool = False,
    env: VecEnv | Env | str | None = None,
    episodes: int = 20,
    deterministic: bool = True,
    video: bool = True,
    card: str | Path | None = None,
    token: str | None = None,
) -> str:
    """Evaluate and film an agent, build its bundle, and only then put it on the Hub, in one commit.

    :param run_or_model: a run's folder, an ``Agent``, or a model from this package, SB3 or sb3-contrib
    :param repo_id: ``OWNER/NAME``; the repo is made if it does not exist, and so is the branch
    :param private: make the repo private, and refuse one that is public
    :param message: the commit's; by default one with the score
    :param dry_run: a folder to write the bundle to, in place of the Hub; this needs no network and no token
    :param overwrite: replace files that have a bundle's names even if they were written or edited by hand
    :param best: for a run, take the best model of its periodic evaluations
    :param env: for a model, in place of its own: a ``VecEnv``, or an env or an id for what is inside its ``VecEnv``
    :param episodes: how many to score it on
    :param card: a template for the README, in place of the shipped one
    :param token: by default that of ``hf auth login`` or ``HF_TOKEN``
    :return: the commit's address, or the dry run's folder
    :raises UsageError: for a mistake in any of these
    :raises HubError: if the Hub refuses or cannot be reached; a repo or branch made for this push is removed again
    """
    repo, template = Repo(repo_id, token), Card(card)
    check_branch(branch)
    check_values({"episodes": COUNT}, {"episodes": episodes})
    if dry_run is None:
        require_login(repo)
    run = Path(run_or_model) if isinstance(run_or_model, str | PathLike) else None
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "bundle") if dry_run is None else Path(dry_run)
        folders.require_replaceable(folder)
        recipe = _recipe(run or run_or_model, best, env)
        manifest, weights, agent = capture(recipe._replace(entry=publishable(recipe.entry)), "The model")
        with folders.becoming(folder) as draft:
            results = packing.write_results(draft, agent, episodes, deterministic)
            if video:
                packing.write_video(draft, agent, deterministic)
            if run is None:
                write_monitored_curve(draft / CURVE, recipe.model.get_env())
            else:
                packing.write_curve(draft, run)
            packing.write_for_other_tools(draft, agent)
            facts = facts_of(manifest, agent._config, results, draft, repo_id, branch, run is not None)
            (draft / CARD).write_bytes(template.render(facts).encode())
            folders.seal(draft, manifest, agent._config, weights)
        if dry_run is not None:
            return str(folder)
        summary = f"{facts['algorithm']} on {facts['env']}, with a mean reward of {results['mean_reward']:.2f}"
        upload = Upload(repo, folder, branch, private=private, overwrite=overwrite)
        return upload.run((message or "").strip() or summary)


def _recipe(source: object, best: bool, env: VecEnv | Env | str | None) -> recipes.Recipe:
    if best and not isinstance(source, Path):
        raise UsageError("best=True is for a run's folder.")
    if isinstance(source, BaseAlgorithm):
        return recipes.of_model(source, env)
    if not isinstance(source, Agent | Path):
        raise UsageError(f"push takes a run's folder, an Agent or a model; got {type(source).__name__}.")
    if env is not None:
        raise UsageError("env= is for a live model. A run or an Agent has its env in its config.")
    if isinstance(source, Agent):
        return recipes.of_agent(source)
    if is_bundle(source):
        raise UsageError(f"{source} is a bundle. Push the run that it was made from, or in Python Agent.load() of it.")
    return recipes.of_run(Agent.load(source, best=best))
