"""``DQfD``'s loss, and how it trains on, keeps and saves demonstrations."""

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks.tasks import Ladder
from sb3_ext import DQfD, UsageError, learn_resumably
from tests.support.algorithms import (
    DOUBLE_DQN,
    DQFD,
    assert_agree,
    distance,
    learned_state,
    linear_layers,
    logs,
    played,
    set_output,
    weights,
)
from tests.support.demonstrations import SHIFTED, columns
from tests.support.envs import Fixed, Restricted, several
from tests.support.resuming import assert_resumes_exactly, classic


@pytest.mark.quick
@pytest.mark.parametrize("margin", [0.8, 2])
def test_the_whole_loss(backend, margin):
    arrays = played(Fixed(), 2) | {"actions": np.array([1, 1]), "terminations": np.array([False, True])}
    options = {
        "learning_rate": 0.0,
        "tau": 0.0,
        "gamma": 0.5,
        "huber_delta": None,
        "batch_size": 2,
        "pretrain_steps": 1,
    }
    coefs = {"margin": margin, "n_step_coef": 2.0, "margin_coef": 3.0, "l2_coef": 0.01, "use_action_masks": True}
    model = DQFD.make(Fixed(), demonstrations=arrays, backend=backend, **options, **coefs)
    set_output(linear_layers(model.q_net)[-1], [1, 0.5, 9])
    set_output(linear_layers(model.q_net_target)[-1], [4, 8, 99])
    logged = logs(model.learn(1))
    # Each of the two steps is drawn once. One-step targets are 1 + 0.5 * 4 and 1; n-step targets are 1.5 and 1.
    squares = sum(weight.square().sum().item() for weight in model.q_net.parameters())
    parts = {"one_step": (2.5**2 + 0.5**2) / 4, "n_step": (1 + 0.5**2) / 4, "margin": 0.5 + margin, "l2": squares}
    assert {name: logged[f"train/{name}_loss"] for name in parts} == pytest.approx(parts)
    assert logged["train/loss"] == pytest.approx(np.dot([1, 2, 3, 0.01], list(parts.values())))


@pytest.mark.parametrize(
    "options",
    [
        {"n_step_coef": 0.0},
        {"margin_coef": 0.1},
        {"l2_coef": 1.0},
        {"demo_ratio": 0.25},
        {"demo_priority_bonus": 30.0},
        {"pretrain_steps": 8},
        {"prioritized_replay": False},
        {"n_steps": 2},
        {"rnd_coef": 9.0},
        {"dueling": True, "noisy": True},
    ],
    ids=str,
)
def test_each_option_changes_the_update_alike_on_both_backends(options):
    def trained(**more):
        env = VecNormalize(several(lambda: DQFD.env(action_space=SHIFTED), 2))
        return DQFD.make(env, policy_kwargs={"optimizer_kwargs": {"eps": 1e-3}}, **more).learn(48)

    on_torch, fused = (trained(backend=backend, **options) for backend in ("torch", "fused"))
    assert_agree(learned_state(on_torch), learned_state(fused))
    assert logs(on_torch) == pytest.approx(logs(fused), rel=1e-3, abs=1e-5)
    assert "dueling" in options or distance(weights(fused), weights(trained())) > 1e-5


def test_the_margin_loss_leaves_the_agents_own_steps_alone(backend):
    model = DQFD.make(demo_ratio=0, pretrain_steps=0, backend=backend).learn(20)
    assert (logs(model)["train/margin_loss"], logs(model)["train/demo_share"]) == (0, 0)


@pytest.mark.quick
def test_demonstrations_are_never_overwritten_and_pretraining_happens_once():
    model = DQFD.make(buffer_size=8, pretrain_steps=5, learning_starts=0)
    before = {name: array.copy() for name, array in columns(model._sampler.expert_buffer()).items()}
    model.learn(20).learn(20)
    np.testing.assert_equal(columns(model._sampler.expert_buffer()), before)
    assert model._n_updates == 45


def test_pretraining_alone_solves_a_task_that_dqn_does_not():
    class Climber(Ladder):
        sign = None

        def best_action(self, _):
            return self.climbs[self.rung]

    options = {"learning_rate": 3e-3, "learning_starts": 0, "exploration_initial_eps": 0, "exploration_final_eps": 0}
    DQFD.make(with_demos := Climber(12), pretrain_steps=300, **options).learn(60)
    DOUBLE_DQN.make(without_demos := Climber(12), **options).learn(360)
    assert (with_demos.successes, without_demos.successes) == (5, 0)


def test_a_resume_is_exact():
    options = {"demonstrations": played(gym.make("CartPole-v1").unwrapped), "buffer_size": 70}
    assert_resumes_exactly(lambda: DQFD.make(VecNormalize(classic(DQFD)), **options))


def test_no_illegal_action_is_taken():
    model = DQFD.make(several(Restricted), demonstrations=played(Restricted()), use_action_masks=True)
    assert model.learn(60).num_timesteps == 60


@pytest.mark.quick
def test_a_saved_model_holds_no_data_and_asks_for_it_only_to_train():
    DQFD.make(demonstrations=(arrays := played(DQFD.env()))).learn(4).save("model")
    with pytest.raises(ValueError, match="DQfD needs demonstrations"):
        DQfD.load("model", DQFD.env()).learn(4)
    assert DQfD.load("model", DQFD.env(), demonstrations=arrays).learn(12)._n_updates == 3 + 2


@pytest.mark.quick
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"demonstrations": None}, "DQfD needs demonstrations"),
        ({"demonstrations": "nowhere.npz"}, "cannot be read: No such file"),
        ({"demonstrations": __file__}, "not a whole .npz file"),
        ({"demonstrations": [1]}, "got a list"),
        ({"demo_ratio": 1.5}, "demo_ratio must be"),
        ({"margin": -1}, "margin must be"),
        ({"replay_buffer_kwargs": {"goal_selection_strategy": "future"}}, "cannot be used with demonstrations"),
    ],
)
def test_what_cannot_work_is_refused_by_name(options, message):
    with pytest.raises(ValueError, match=message):
        DQFD.make(**options)


def test_new_demonstrations_replace_the_old_and_the_same_ones_keep_their_priorities():
    (model := DQFD.make().learn(12)).save("model")
    model.save_replay_buffer("replay")
    priorities, fewer = model._sampler.expert_buffer()._priorities.values, played(DQFD.env(), 7)
    same, other = (DQfD.load("model", DQFD.env(), **changes) for changes in ({}, {"demonstrations": fewer}))
    for loaded in (same, other):
        loaded.load_replay_buffer("replay")
    assert np.array_equal(same._sampler.expert_buffer()._priorities.values, priorities)
    model.demonstrations = fewer
    assert [each.learn(12).replay_buffer._expert.size() for each in (model, other, same)] == [7, 7, 24]


def test_a_checkpoint_knows_its_demonstrations_without_listing_them():
    arrays = played(DQFD.env())
    learn_resumably(DQFD.make(demonstrations=arrays), 4, "checkpoints")
    with pytest.raises(UsageError, match="another training: demonstrations was") as refusal:
        learn_resumably(DQFD.make(demonstrations=arrays | {"rewards": -arrays["rewards"]}), 4, "checkpoints")
    assert len(str(refusal.value)) < 1500
