"""Telling the user's callbacks from SB3's own, under which the model is examined less often."""

import pytest
from stable_baselines3.common import callbacks as stock

from sb3_ext.loops.callbacks import PassiveCallback, runs_user_code
from tests.support.algorithms import DUAL_CLIP, HUBER_TD3, Calling, assert_identical, weights
from tests.support.envs import several

pytestmark = pytest.mark.quick


def everyday(env, **children):
    evaluation = stock.EvalCallback(several(env, 1), eval_freq=10, n_eval_episodes=1, warn=False, verbose=0, **children)
    return [evaluation, stock.CheckpointCallback(10, "saved"), stock.StopTrainingOnMaxEpisodes(99)]


def test_the_users_code_is_found_at_any_depth():
    env, patched = DUAL_CLIP.env, stock.CheckpointCallback(10, "saved")
    patched._on_step = lambda: True
    for callback in (None, [], everyday(env), PassiveCallback(stock.CallbackList(everyday(env)))):
        assert not runs_user_code(callback)
    for mine in (
        Calling(),
        stock.ConvertCallback(lambda *_: True),
        patched,
        type("Mine", (stock.CallbackList,), {})([]),
    ):
        nested = everyday(env, callback_on_new_best=mine), everyday(env, callback_after_eval=mine)
        for callback in (mine, *nested, PassiveCallback(stock.CallbackList([stock.EveryNTimesteps(5, mine)]))):
            assert runs_user_code(callback)
    assert runs_user_code(lambda *_: True)


@pytest.mark.parametrize("subject", [DUAL_CLIP, HUBER_TD3], ids=str)
def test_callbacks_do_not_change_the_result(subject, backend):
    expected = weights(subject.make(backend=backend).learn(48))
    for callback in (everyday(subject.env), Calling()):
        assert_identical(weights(subject.make(backend=backend).learn(48, callback)), expected)


def test_a_callback_may_keep_each_steps_values(backend):
    def keep(callback):
        kept.append((callback.locals["values"], callback.locals["values"].item()))

    kept = []
    DUAL_CLIP.make(backend=backend).learn(16, Calling(keep))
    assert [values.item() for values, _ in kept] == [number for _, number in kept]
    assert len({number for _, number in kept}) == 16
