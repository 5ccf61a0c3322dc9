"""Predicting from another thread leaves training, and other threads' predictions, as they would have been."""

import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import pytest
import torch
from gymnasium import spaces

from tests.support.algorithms import (
    DISCRETE_SAC,
    DUAL_CLIP,
    HUBER_SAC,
    RAINBOW,
    RECURRENT,
    Calling,
    assert_identical,
    learned_state,
)
from tests.support.envs import TORQUE, Noise, Restricted

OBSERVATIONS = np.random.default_rng(0).uniform(-1, 1, (5, 3)).astype(np.float32)
MASKS = np.eye(4, dtype=bool)[[0, 1, 2, 3, 0]]


class WithDropout(torch.nn.Sequential):
    def __init__(self):
        super().__init__(torch.nn.ReLU(), torch.nn.Dropout())


CASES = {
    "noisy": (RAINBOW, Noise, {"action_space": spaces.Discrete(4, start=2)}, {"exploration_final_eps": 0.5}),
    "noisy, on torch": (RAINBOW, Restricted, {}, {"backend": "torch", "use_action_masks": True}),
    "masked": (DUAL_CLIP, Restricted, {}, {"use_action_masks": True}),
    "masked, on torch": (DISCRETE_SAC, Restricted, {}, {"backend": "torch", "use_action_masks": True}),
    "dropout": (DUAL_CLIP, Noise, {"action_space": TORQUE}, {"policy_kwargs": {"activation_fn": WithDropout}}),
    "gSDE": (HUBER_SAC, Noise, {}, {"use_sde": True}),
    "squashed": (HUBER_SAC, Noise, {}, {}),
    "recurrent": (RECURRENT, Noise, {"action_space": spaces.Discrete(4)}, {"exploration_final_eps": 0.5}),
}


@pytest.fixture
def pool():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)  # Threads then take turns within a single update.
    with ThreadPoolExecutor(2) as executor:
        yield executor
    sys.setswitchinterval(interval)


@pytest.mark.parametrize("case", CASES)
def test_predicting_during_learn_changes_no_weight(case, pool):
    subject, env_class, env_kwargs, options = CASES[case]
    undisturbed = learned_state(subject.make(env_class(**env_kwargs), **options).learn(32))
    model, ended, calls = subject.make(env_class(**env_kwargs), **options), Event(), []
    masks = {"action_masks": MASKS} if env_class is Restricted else {}

    def predict():
        while True:
            for deterministic in (True, False):
                actions, _ = model.predict(OBSERVATIONS, deterministic=deterministic, **masks)
                assert actions.tolist() == [0, 1, 2, 3, 0] if masks else all(map(model.action_space.contains, actions))
            if ended.is_set():
                return

    callback = Calling()
    callback._on_training_start = lambda: calls.append(pool.submit(predict))
    callback._on_training_end = lambda: (ended.set(), calls[0].result())
    try:
        model.learn(32, callback)
    finally:
        ended.set()
    assert_identical(learned_state(model), undisturbed)


@pytest.mark.parametrize("subject", [RAINBOW, DUAL_CLIP, HUBER_SAC], ids=str)
def test_predicting_between_calls_of_learn_changes_no_weight_and_follows_the_seed(subject, pool, backend):
    def trained(n_predictions):
        model, actions = subject.make(backend=backend), []
        for _ in range(2):
            actions += [pool.submit(model.predict, OBSERVATIONS).result()[0].tolist() for _ in range(n_predictions)]
            model.learn(16, reset_num_timesteps=False)
        return learned_state(model), actions

    state, actions = trained(3)
    assert_identical(state, trained(0)[0])
    assert actions == trained(3)[1]
    assert actions[0] != actions[1]


def test_another_thread_predicts_with_the_present_weights(pool, backend):
    model, pairs = HUBER_SAC.make(backend=backend), []

    def predict():
        return model.predict(OBSERVATIONS, deterministic=True)[0]

    model.learn(14, Calling(lambda _: pairs.append((pool.submit(predict).result(), predict()))))
    np.testing.assert_allclose(*zip(*pairs, strict=True), atol=1e-5)
    assert not np.allclose(pairs[0][0], pairs[-1][0], atol=1e-5)


def test_threads_that_predict_at_once_get_their_own_actions(pool):
    model = DUAL_CLIP.make(Restricted(), use_action_masks=True, backend="torch")

    def predict(action):
        return {int(model.predict(OBSERVATIONS[0], action_masks=MASKS[action])[0]) for _ in range(100)}

    assert list(pool.map(predict, (1, 2))) == [{1}, {2}]
