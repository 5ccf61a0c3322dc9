"""Writing an agent's episodes as demonstrations."""

from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from sb3_ext._errors import UsageError
from sb3_ext.demonstrations import sources
from sb3_ext.runs.agent import Agent, as_agent
from sb3_ext.runs.episode_monitor import step_limit
from sb3_ext.runs.evaluation import EVALUATION_SEED, checked_episodes_and_seed, isolated_rng, uses_action_masks
from sb3_ext.runs.folder import file_for


def record_demonstrations(
    run: str | Path | Agent,
    out: str | Path | None = None,
    episodes: int = 20,
    *,
    best: bool = False,
    seed: int = EVALUATION_SEED,
    deterministic: bool = True,
    **options: Any,
) -> Path:
    """Play whole episodes, write them as an ``.npz`` file for ``DQfD``, and return its path.

    :param out: a file that does not exist yet; by default ``demonstrations.npz`` in the run's folder
    :param options: further arguments of ``Agent.load``
    """
    episodes, seed = checked_episodes_and_seed(episodes, seed)
    agent = as_agent(run, best=best, **options)
    path = file_for(Path("" if isinstance(run, Agent) else run), "demonstrations.npz") if out is None else Path(out)
    if path.exists():
        raise UsageError(f"{path} already exists. Delete it, or choose another name with --out.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with isolated_rng(agent.model, seed), closing(agent.make_env()) as env:
        seeds = (None if episode else seed for episode in range(episodes))
        steps = [step for each in seeds for step in _play_episode(agent, env, each, deterministic)]
    sources.write(path, {name: np.array([step[name] for step in steps]) for name in steps[0]})
    return path


def _play_episode(agent: Agent, env: Any, seed: int | None, deterministic: bool) -> list[dict[str, Any]]:
    is_masked = uses_action_masks(agent.model)

    def masks(name: str) -> dict[str, Any]:
        return {name: np.array(env.get_wrapper_attr("action_masks")(), bool).ravel()} if is_masked else {}

    def copied(name: str) -> dict[str, Any]:  # An env may write each observation into the same array.
        return {key: np.array(part) for key, part in sources.named(name, observation).items()}

    observation, _ = env.reset(seed=seed)
    steps, state, limit = list[dict[str, Any]](), None, step_limit(agent._config, env)
    while not steps or not (steps[-1]["terminations"] or steps[-1]["truncations"]):
        before, legal = copied("observations"), masks("action_masks")
        action, state = agent.predict(observation, state, not steps, deterministic, **legal)
        observation, reward, terminated, truncated, _ = env.step(action.copy())  # The env may edit its action.
        ends = {"terminations": bool(terminated), "truncations": bool(truncated) or len(steps) + 1 == limit}
        # As in training, the env is not asked for the mask of a terminal state, since it may have none.
        no_masks = {f"next_{name}": np.zeros_like(mask) for name, mask in legal.items()}
        after = copied("next_observations") | (no_masks if terminated else masks("next_action_masks"))
        steps.append({**before, **legal, "actions": action, "rewards": float(reward), **after, **ends})
    return steps
