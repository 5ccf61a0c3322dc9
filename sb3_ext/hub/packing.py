"""Writing a bundle's files."""

import logging
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from stable_baselines3.common.vec_env import unwrap_vec_normalize

from sb3_ext._errors import UsageError
from sb3_ext.hub.privacy import anonymous_zip
from sb3_ext.runs.agent import EVALUATION_SEED, Agent
from sb3_ext.runs.bundles.manifest import CURVE, NORMALIZER, RESULTS, VIDEO, ZIP, to_json
from sb3_ext.runs.plots import TRAINING_RETURN, plot
from sb3_ext.runs.video import NoVideoError

logger = logging.getLogger("sb3_ext")


def write_results(folder: Path, agent: Agent, episodes: int, deterministic: bool) -> dict[str, Any]:
    """With the keys of RL Zoo's file too, which other tools read."""
    score = agent.evaluate(episodes, deterministic=deterministic)
    protocol = {"seed": EVALUATION_SEED, "is_deterministic": deterministic, "n_eval_episodes": episodes}
    (folder / RESULTS).write_bytes(to_json(results := score.as_dict() | protocol))
    return results


def write_video(folder: Path, agent: Agent, deterministic: bool) -> None:
    try:
        agent.record_video(folder / VIDEO, deterministic=deterministic)
    except NoVideoError as error:
        logger.warning("Going on without a video. %s", error)
    except Exception as error:  # The env has just been made and played, with no other difference.
        logger.warning(
            "Going on without a video. Make the env work with the render mode 'rgb_array', where it gave %s: %s",
            type(error).__name__,
            error,
        )


def write_curve(folder: Path, run: Path) -> None:
    for metric in (TRAINING_RETURN, "eval/mean_reward"):
        with suppress(UsageError):
            plot(run, folder / CURVE, metric=metric)
            return
    logger.warning("Going on without a learning curve: the run has logged no return.")


def write_for_other_tools(folder: Path, agent: Agent) -> None:
    if (content := anonymous_zip(agent.model)) is None:
        logger.warning(
            "Going on without %s: it would hold the code of a class that you defined inside a function, and that "
            "file's path. Define the class at the top level to get one.",
            ZIP,
        )
        return
    (folder / ZIP).write_bytes(content)
    with closing(agent.make_vec_env(1, training=True)) as env:
        if (normalizer := unwrap_vec_normalize(env)) is not None:
            normalizer.save(str(folder / NORMALIZER))
