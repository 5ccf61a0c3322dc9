"""Every pair of an algorithm, a space, a normalisation and a wrapper either trains or is refused beforehand."""

import itertools
import random
from pathlib import Path

import pytest

from sb3_ext import Agent, UsageError, runs
from sb3_ext.config.registry import find_algorithm
from tests.support.algorithms import NEED_BOX_ACTIONS
from tests.support.varied_envs import OBSERVATIONS, VARIED

VEC_ENV = "stable_baselines3.common.vec_env"
WRAPPERS = {
    "bare": {},
    "flattened": {"env_wrapper": "gymnasium.wrappers.FlattenObservation"},
    "checked": {"vec_env_wrapper": f"{VEC_ENV}.VecCheckNan"},
    "own-normalizer": {"vec_env_wrapper": {f"{VEC_ENV}.VecNormalize": {"norm_obs": False}}},
}
NORMALIZE = {"raw": False, "normalized": True, "rewards": {"norm_obs": False}, "observations": {"norm_reward": False}}
FACTORS = (
    ("dual-clip-ppo", "return-norm-a2c", "huber-td3", "huber-sac", "discrete-sac", "rainbow", "recurrent-dqn", "dqn"),
    tuple(OBSERVATIONS),
    tuple(NORMALIZE),
    tuple(WRAPPERS),
    (None, 2),
    (1, 2),
)


def pairwise(factors, seed):
    """Greedily choose combinations until every value has met every value of the other factors."""

    def pairs(case):
        return set(itertools.combinations(enumerate(case), 2))

    candidates = list(itertools.product(*factors))
    rng, uncovered = random.Random(seed), set().union(*map(pairs, candidates))
    while uncovered:
        case = max(rng.sample(candidates, 200), key=lambda case: len(pairs(case) & uncovered))
        if pairs(case) & uncovered:
            uncovered -= pairs(case)
            yield case


def settings_for(algo, observations, normalize, wrapper, frame_stack, n_envs):
    algorithm = find_algorithm(algo)
    settings = {"normalize": NORMALIZE[normalize], "frame_stack": frame_stack, "n_envs": n_envs, **WRAPPERS[wrapper]}
    settings |= {"env_kwargs": {"observations": observations, "continuous": algorithm.class_name in NEED_BOX_ACTIONS}}
    settings |= {"policy_kwargs.net_arch": [4], "eval_episodes": 1}
    if algorithm.is_off_policy():
        return settings | {"learning_starts": 8, "batch_size": 4, "buffer_size": 32, "train_freq": 4}
    return settings | {"n_steps": 8} | ({"batch_size": 8, "n_epochs": 1} if "ppo" in algo else {})


def reason_to_refuse(algo, observations, normalize, wrapper, frame_stack, n_envs):
    """Return words of the error, or ``None`` if the combination must train."""
    kind = "vector" if wrapper == "flattened" else observations
    has_own_normalizer = wrapper == "own-normalizer"
    if has_own_normalizer and normalize != "raw":
        return "already normalises|frame_stack needs Box"
    if kind in ("discrete", "multi-discrete") and normalize in ("normalized", "observations"):
        return "set normalize.norm_obs=false|frame_stack needs Box"
    if frame_stack and kind in ("discrete", "multi-discrete", "mixed"):
        return "frame_stack needs Box"
    if (
        has_own_normalizer
        and find_algorithm(algo).is_off_policy()
        and (frame_stack or kind in ("image", "boxes", "mixed"))
    ):
        return "needs VecNormalize outside"
    if algo == "dqn" and kind == "discrete" and (has_own_normalizer or normalize != "raw"):
        return "Use double-dqn"
    return None


@pytest.mark.filterwarnings("ignore:normalize_returns=True scales")
@pytest.mark.parametrize("case", list(pairwise(FACTORS, seed=0)), ids=lambda case: "-".join(map(str, case)))
def test_a_combination_trains_or_is_refused_before_its_folder_is_made(case):
    def train():
        return runs.train(case[0], VARIED, overrides=settings_for(*case), timesteps=16, seed=0)

    if reason := reason_to_refuse(*case):
        with pytest.raises(UsageError, match=reason):
            train()
        assert not list(Path().iterdir())
        return
    agent = Agent.load(train())
    assert agent.model._n_updates > 0
    env, total, state, over = agent.make_env(), 0.0, None, False
    observation, _ = env.reset(seed=5)
    while not over:
        action, state = agent.predict(observation, state)
        observation, reward, terminated, truncated, _ = env.step(action)
        total, over = total + reward, terminated or truncated
    assert agent.evaluate(1, seed=5).returns == (total,)
