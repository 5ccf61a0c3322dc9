"""Writing an agent's episodes as demonstrations."""

from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from sb3_ext._errors import UsageError
from sb3_ext.demonstrations import sources
from sb3_ext.runs.agent import EVALUATION_SEED, Agent
from sb3_ext.runs.evaluation import check_request, most_steps, own_randomness, takes_masks


def record_demonstrations(
    run: str | Path | Agent,
    out: str | Path | None = None,
    episodes: int = 20,
    *,
    best: bool = False,
    seed: int = EVALUATION_SEED,
    deterministic: bool = True,
) -> Path:
    """Play whole episodes, write them as an ``.npz`` file for ``DQfD``, and return its path.

    :param out: a file that does not exist yet; by default ``demonstrations.npz`` in the run's folder
    """
    check_request(episodes, seed)
    agent = run if isinstance(run, Agent) else Agent.load(run, best=best)
    path = Path("" if isinstance(run, Agent) else run, "demonstrations.npz") if out is None else Path(out)
    if path.exists():
        raise UsageError(f"{path} already exists. Delete it, or choose another name with --out.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with own_randomness(agent.model, seed), closing(agent.make_env()) as env:
        steps = [
            step for index in range(episodes) for step in _episode(agent, env, None if index else seed, deterministic)
        ]
    sources.write(path, {name: np.array([step[name] for step in steps]) for name in steps[0]})
    return path


def _episode(agent: Agent, env: Any, seed: int | None, deterministic: bool) -> list[dict[str, Any]]:
    def masks(name: str) -> dict[str, Any]:
        return (
            {name: np.array(env.get_wrapper_attr("action_masks")(), bool).ravel()} if takes_masks(agent.model) else {}
        )

    def copied(name: str) -> dict[str, Any]:  # An env may write each observation into the same array.
        return {key: np.array(part) for key, part in sources.named(name, observation).items()}

    observation, _ = env.reset(seed=seed)
    steps, state, limit = list[dict[str, Any]](), None, most_steps(agent._config, env)
    while not steps or not (steps[-1]["terminations"] or steps[-1]["truncations"]):
        before, legal = copied("observations"), masks("action_masks")
        action, state = agent.predict(observation, state, not steps, deterministic, **legal)
        observation, reward, terminated, truncated, _ = env.step(action[()])
        ends = {"terminations": bool(terminated), "truncations": bool(truncated) or len(steps) + 1 == limit}
        # As in training, a terminal state is not asked: an env may have no mask for it.
        nothing = {f"next_{name}": np.zeros_like(mask) for name, mask in legal.items()}
        after = copied("next_observations") | (nothing if terminated else masks("next_action_masks"))
        steps.append({**before, **legal, "actions": action, "rewards": float(reward), **after, **ends})
    return steps
