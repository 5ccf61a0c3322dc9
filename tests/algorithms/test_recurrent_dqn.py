"""``RecurrentDQN``'s targets, exploration and options. ``test_recurrent.py`` has what all recurrent classes share."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

from benchmarks.tasks import Recall
from sb3_ext import RecurrentDQN
from sb3_ext.policies import RecurrentDQNPolicy
from tests.support.algorithms import DOUBLE_DQN, RECURRENT, distance, logs, played, set_last_output, weights
from tests.support.envs import Fixed, Restricted, several


def test_epsilon_greedy_exploration_is_drawn_per_env():
    model = RECURRENT.make()
    model.exploration_rate, batch = 0.3, np.ones((3000, 3), np.float32)
    greedy = model.predict(batch, deterministic=True)[0]
    assert (model.predict(batch)[0] != greedy).mean() == pytest.approx(0.3 * 2 / 3, abs=0.03)


@pytest.mark.quick
@pytest.mark.parametrize(("double_q", "masks", "next_value"), [(True, True, 2), (False, True, 4), (False, False, 100)])
def test_the_loss_of_one_sequence(double_q, masks, next_value):
    options = {"learning_rate": 0.0, "tau": 0.0, "gamma": 0.5, "n_steps": 2, "learning_starts": 2, "huber_delta": None}
    model = RECURRENT.make(Fixed(), double_q=double_q, use_action_masks=masks, **options)
    set_last_output(model.q_net, [1e-6, 0, 0])
    set_last_output(model.q_net_target, [2, 4, 100])
    targets = np.array([1.5 + 0.25 * next_value] * 2 + [1 + 0.5 * next_value])
    assert logs(model.learn(3))["train/loss"] == pytest.approx(np.mean(targets**2 / 2), rel=1e-4)


@pytest.mark.quick
@pytest.mark.parametrize(("ratio", "share"), [(1, 1), (0.5, 0.25), (0, 0)])
def test_the_margin_loss_is_on_the_experts_steps_alone(ratio, share):
    """A batch has two sequences. The expert's has one step, and the agent's three. The last action is masked."""
    arrays = played(Fixed(), 1) | {"actions": np.array([1])}
    options = {"learning_rate": 0.0, "tau": 0.0, "batch_size": 2, "learning_starts": 2, "use_action_masks": True}
    logged = []
    for coef in (0.0, 3.0):
        model = RECURRENT.make(Fixed(), demonstrations=arrays, demo_ratio=ratio, margin_coef=coef, **options)
        set_last_output(model.q_net, [1, 0.5, 9])
        logged.append(logs(model.learn(3)))
    assert "train/margin_loss" not in logged[0]
    assert logged[1]["train/margin_loss"] == pytest.approx(1.3 * share)
    assert logged[1]["train/loss"] - logged[0]["train/loss"] == pytest.approx(3 * 1.3 * share, abs=1e-6)


def test_a_margin_loss_without_demonstrations_gives_a_warning():
    with pytest.warns(UserWarning, match="margin_coef has no effect"):
        RECURRENT.make(margin_coef=1).learn(1)


def test_the_previous_action_is_the_random_one_where_it_explored():
    model = RECURRENT.make(previous_action=True)
    model.exploration_rate = 1.0
    actions, state = model.predict(np.ones((40, 3), np.float32))
    assert len(set(actions)) == 3
    assert np.array_equal(state[2][0], np.eye(3)[actions])


def test_an_update_runs_the_lstm_a_fixed_number_of_times_and_no_gradient_enters_the_burn_in():
    model, calls = RECURRENT.make(Fixed(), sequence_length=9, burn_in=4, learning_starts=99).learn(60), []
    model.q_net.lstm.register_forward_hook(lambda _, __, out: calls.append((out[0].shape[1], out[0].requires_grad)))
    model.train(1)
    assert calls == [(4, False), (9 + 3, True)]


@pytest.mark.parametrize(
    "options",
    [
        {"sequence_length": 5},
        {"burn_in": 0},
        {"n_steps": 1},
        {"prioritized_replay": True},
        {"rnd_coef": 5.0},
    ],
    ids=str,
)
def test_each_option_changes_the_update(options):
    assert distance(weights(RECURRENT.make(**options).learn(40)), weights(RECURRENT.make().learn(40))) > 1e-5


def test_priorities_are_set_and_survive_a_change_of_options():
    model = RECURRENT.make(prioritized_replay=True).learn(40)
    model.save_replay_buffer("replay")
    (other := RECURRENT.make(prioritized_replay=True)).load_replay_buffer("replay")
    values = model.replay_buffer._priorities.values
    assert len(set(values)) > 5
    assert np.array_equal(other.replay_buffer._priorities.values, values)
    other.sequence_length, other.prioritized_replay = 2, False
    buffer = other._sampler.buffer()
    assert np.array_equal(buffer._priorities.values, buffer.ages[:40, 0] % 2 == 0)


def test_no_illegal_action_is_taken():
    assert RECURRENT.make(several(Restricted), use_action_masks=True).learn(90).num_timesteps == 90


def test_with_its_defaults_it_learns_to_recall():
    model = RecurrentDQN("MlpLstmPolicy", several(Recall, 2), seed=0).learn(3000)
    assert evaluate_policy(model, several(lambda: Monitor(Recall()), 4), 40)[0] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sequence_length": 0}, "sequence_length must be"),
        ({"burn_in": -1}, "burn_in must be"),
        ({"buffer_size": 2}, "buffer_size must hold sequence_length=3"),
        ({"optimize_memory_usage": True}, "optimize_memory_usage cannot be used with RecurrentDQN"),
        ({"replay_buffer_kwargs": {"n_sampled_goal": 4}}, "replay_buffer_kwargs cannot be used with RecurrentDQN"),
        ({"backend": "fused"}, "RecurrentDQN has no fused engine"),
        ({"dueling": True}, "dueling"),
        ({"policy": type(DOUBLE_DQN.make().policy)}, "must subclass sb3_ext.policies.RecurrentDQNPolicy"),
        ({"policy_kwargs": {"lstm_hidden_size": 0}}, "lstm_hidden_size must be"),
    ],
)
def test_what_cannot_work_is_refused_by_name(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        RECURRENT.make(gym.make("CartPole-v1"), **options)


def test_buffers_of_the_two_kinds_are_not_mixed_up():
    RECURRENT.make().learn(5).save_replay_buffer("sequences")
    DOUBLE_DQN.make().learn(5).save_replay_buffer("steps")
    with pytest.raises(ValueError, match="does not hold sequences"):
        RECURRENT.make().load_replay_buffer("steps")
    with pytest.raises(ValueError, match="holds sequences"):
        DOUBLE_DQN.make().load_replay_buffer("sequences")


def test_steps_taken_without_masks_do_not_inherit_those_of_the_rows_that_they_replace():
    RECURRENT.make(Restricted(), use_action_masks=True, buffer_size=10).learn(10).save_replay_buffer("masked")
    (model := RECURRENT.make(RECURRENT.env(action_space=spaces.Discrete(4)))).load_replay_buffer("masked")
    assert model.learn(10).replay_buffer._masks.all()


def test_it_explores_through_a_predict_with_sb3s_signature():
    class AlwaysFirstAction(RecurrentDQN):
        def predict(self, observation, state=None, episode_start=None, deterministic=False):
            actions, state = super().predict(observation, state, episode_start, deterministic)
            return 0 * actions, state

    assert not RECURRENT.make(cls=AlwaysFirstAction, learning_starts=0).learn(8).replay_buffer.actions.any()


def test_a_subclass_may_bring_its_own_aliases_and_starting_state():
    class StartsAtOne(RecurrentDQNPolicy):
        def starting_state(self, state, episode_start, count):
            return super().starting_state(state, episode_start, count) + (state is None)

    model = RECURRENT.make(cls=type("Mine", (RecurrentDQN,), {"policy_aliases": {"MlpPolicy": StartsAtOne}}))
    assert (model.learn(1).replay_buffer.states[0] == 1).all()
    predict = partial(model.predict, np.ones(3, np.float32), deterministic=True)
    np.testing.assert_equal(predict(), predict(tuple(np.ones((2, 1, 1, 64)))))


def test_a_class_without_memory_leaves_the_name_previous_action_to_its_user():
    model = DOUBLE_DQN.make()
    model.previous_action = np.arange(2)
    assert model.learn(2).num_timesteps == 2


def test_an_episode_that_goes_on_after_loading_keeps_its_state():
    (model := RECURRENT.make(env := several(Fixed, 1)).learn(2)).save("model")
    loaded = RecurrentDQN.load("model", env, force_reset=False).learn(1, reset_num_timesteps=False)
    assert np.array_equal(loaded.replay_buffer.states[0, 0], np.array(model._last_lstm_states)[:, :, 0])
    assert RecurrentDQN.load("model", several(Fixed, 3)).learn(3, reset_num_timesteps=False).num_timesteps == 5
