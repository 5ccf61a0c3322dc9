"""Playing whole episodes with a model, and scoring them."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from typing import Any

import numpy as np
from stable_baselines3.common.utils import set_random_seed

from sb3_ext._options import COUNT, Number, Rule, check_values
from sb3_ext.config.config import Config
from sb3_ext.config.settings import LARGEST_SEED
from sb3_ext.loops.base import Loop
from sb3_ext.loops.rng import RngState
from sb3_ext.runs.env_processes import EnvProcess
from sb3_ext.runs.environments import make_vec_env
from sb3_ext.runs.episode_monitor import EPISODES, Episode, Monitoring, Reset, Viewer, score_of
from sb3_ext.runs.matching import require_fitting_env
from sb3_ext.runs.normalization import Statistics, apply_statistics
from sb3_ext.runs.score import Score

EVALUATION_SEED = 1_000_000
_STEPS_BETWEEN_QUESTIONS = 256
_RULES: dict[str, Rule] = {"episodes": COUNT, "seed": Number(at_least=0, at_most=LARGEST_SEED, whole=True)}


def evaluate_model(
    config: Config,
    model: Any,
    statistics: Statistics | None,
    episodes: int,
    seed: int,
    deterministic: bool = True,
    viewer: Viewer | None = None,
    *,
    around_reset: Reset | None = None,
    processes: Sequence[EnvProcess] = (),
) -> Score:
    """Play episodes in a new env. The same arguments give the same score, and training in progress is not affected.

    :param processes: divide the episodes among a new env in each of these
    """
    episodes, seed = checked_episodes_and_seed(episodes, seed)
    count, is_masked = len(processes) or 1, uses_action_masks(model)
    shares = [len(range(index, episodes, count)) for index in range(count)]
    monitoring, played = Monitoring(config, shares, viewer, around_reset), [list[Episode]() for _ in shares]
    with (
        isolated_rng(model, seed),
        model._without_callbacks() if isinstance(model, Loop) else nullcontext(),
        closing(make_vec_env(config, count, seed, monitoring.make_env, processes)) as env,
    ):
        require_fitting_env(config, model, env)
        apply_statistics(env, statistics, training=False)
        observations, state, starts = env.reset(), None, np.ones(count, dtype=bool)
        base: Any = env.unwrapped
        for step in itertools.count(1):
            masks = {"action_masks": np.stack(env.env_method("action_masks"))} if is_masked else {}
            actions, state = model.predict(observations, state, starts, deterministic, **masks)
            observations, _, starts, infos = env.step(actions)
            # Asking the processes takes time, and only a wrapper that resets by itself hides an episode's end.
            if processes and not starts.any() and step % _STEPS_BETWEEN_QUESTIONS:
                continue
            for known, finished, info in zip(played, base.get_attr(EPISODES), infos, strict=True):
                known += [episode.with_info(info) for episode in finished[len(known) :]]
            if len(done := {index for index in range(count) if len(played[index]) >= shares[index]}) == count:
                break
            if processes:
                base.paused = done
    return score_of(config, [episode for each, share in zip(played, shares, strict=True) for episode in each[:share]])


def checked_episodes_and_seed(episodes: int, seed: int) -> tuple[int, int]:
    """Return them as Python's integers, since neither Gymnasium nor ``random`` takes one of NumPy's as a seed."""
    check_values(_RULES, {"episodes": episodes, "seed": seed})
    return int(episodes), int(seed)


def uses_action_masks(model: Any) -> bool:
    is_maskable_ppo = any(cls.__name__ == "MaskablePPO" for cls in type(model).__mro__)
    return is_maskable_ppo or getattr(model, "use_action_masks", False)


@contextmanager
def isolated_rng(model: Any, seed: int) -> Iterator[None]:
    """Seed the global generators and the action space's for the block, and restore them after it."""
    rng_state, action_rng = RngState.capture(), model.action_space.np_random
    set_random_seed(seed)
    model.action_space._np_random = np.random.default_rng(seed)
    try:
        yield
    finally:
        rng_state.restore()
        model.action_space._np_random = action_rng
