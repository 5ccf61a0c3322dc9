"""Writing the files that accompany a bundle's model: its score, video and learning curve, and an SB3 zip."""

import logging
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from matplotlib.ticker import EngFormatter
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_ext._errors import UsageError
from sb3_ext.hub.export.privacy import anonymized_zip
from sb3_ext.runs.agent import Agent
from sb3_ext.runs.bundles.manifest import CURVE, NORMALIZER, RESULTS, VIDEO, ZIP, to_json
from sb3_ext.runs.evaluation import EVALUATION_SEED
from sb3_ext.runs.live.curves import monitor_returns
from sb3_ext.runs.plots import TRAINING_RETURN, make_panels, plot
from sb3_ext.runs.video import NoVideoError

logger = logging.getLogger("sb3_ext")


def write_results(folder: Path, agent: Agent, episodes: int, deterministic: bool) -> dict[str, Any]:
    """Evaluate the agent and write its score. The file also has the keys of RL Zoo's, which other tools read."""
    score = agent.evaluate(episodes, deterministic=deterministic)
    protocol = {"seed": EVALUATION_SEED, "is_deterministic": deterministic, "n_eval_episodes": episodes}
    (folder / RESULTS).write_bytes(to_json(results := score.as_dict() | protocol))
    return results


def write_video(folder: Path, agent: Agent, deterministic: bool) -> None:
    try:
        agent.record_video(folder / VIDEO, deterministic=deterministic)
    except NoVideoError as error:
        logger.warning("Going on without a video. %s", error)
    except Exception as error:  # The same env has just been evaluated, so rendering must be the cause.
        logger.warning(
            "Going on without a video. Make the env work with the render mode 'rgb_array', where it gave %s: %s",
            type(error).__name__,
            error,
        )


def write_run_curve(folder: Path, run: Path) -> None:
    for metric in (TRAINING_RETURN, "eval/mean_reward"):
        with suppress(UsageError):
            plot(run, folder / CURVE, metric=metric)
            return
    logger.warning("Going on without a learning curve: the run has logged no return.")


def write_monitor_curve(folder: Path, env: VecEnv | None) -> None:
    """Draw the curve of a model that has no run, from the episodes that its env's ``Monitor`` wrappers recorded."""
    steps, returns = monitor_returns(env)
    if len(steps) < 2:
        logger.warning("Going on without a learning curve: no Monitor on the model's env has seen two episodes.")
        return
    figure, panels = make_panels([""], height=4)
    panels[""].set(xlabel="Steps, as Monitor counted them", ylabel="Return of recent training episodes")
    panels[""].plot(steps, returns)
    panels[""].xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.savefig(folder / CURVE, dpi=150)


def write_sb3_files(folder: Path, agent: Agent) -> None:
    if (content := anonymized_zip(agent.model)) is None:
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
