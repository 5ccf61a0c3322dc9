"""``DQfD``: where demonstrations come from, what is refused, and the loss."""

import sys
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3 import DQN
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks.tasks import Ladder
from sb3_ext import DQfD, UsageError, learn_resumably, runs
from sb3_ext.demonstrations import batches
from sb3_ext.demonstrations.checking import as_buffer
from sb3_ext.functional.imitation import margin_loss
from tests.features.test_action_masks import Fixed
from tests.resuming.test_resuming import assert_resumes_exactly, classic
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
from tests.support.envs import IMAGE, MIXED, VECTOR, Counter, Noise, Restricted, several

SHIFTED = spaces.Discrete(3, start=-5)


def columns(buffer):
    names = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")
    return {name: getattr(buffer, name) for name in names}


def assert_same_steps(source, arrays, space=VECTOR):
    np.testing.assert_equal(*(columns(as_buffer(each, space, SHIFTED, False)) for each in (source, arrays)))


def test_the_margin_loss():
    q_values = torch.tensor([[1, 1.5], [1, 0.5], [0, 2]])
    assert margin_loss(q_values, torch.tensor([1, 1, 1]), 0.8).tolist() == pytest.approx([0.3, 1.3, 0])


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


def test_priorities_or_the_ratio_set_the_mix():
    model = DQFD.make(pretrain_steps=0, learning_starts=99, prioritized_replay_alpha=1).learn(8)
    expert, own = model._sampler.expert_buffer(), model.replay_buffer
    expert.update_priorities(np.arange(24), np.zeros(24))
    own.update_priorities(np.arange(8), np.full(8, 2 - 1e-3))
    expert.beta = own.beta = 1
    slots, importance = batches.draw(expert, own, 20_000, None)
    assert len(slots[0]) / 20_000 == pytest.approx(24 / (24 + 2 * 8), abs=0.015)
    assert (importance[0], importance[-1]) == (1, pytest.approx(0.5))
    slots, importance = batches.draw(expert, own, 100, 0.25)
    assert (len(slots[0]), set(importance)) == (25, {1})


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
    DQFD.make(taught := Climber(12), pretrain_steps=300, **options).learn(60)
    DOUBLE_DQN.make(alone := Climber(12), **options).learn(360)
    assert (taught.successes, alone.successes) == (5, 0)


def test_a_resume_is_exact():
    options = {"demonstrations": played(gym.make("CartPole-v1").unwrapped), "buffer_size": 70}
    assert_resumes_exactly(lambda: DQFD.make(VecNormalize(classic(DQFD)), **options))


def test_no_illegal_action_is_taken():
    model = DQFD.make(several(Restricted), demonstrations=played(Restricted()), use_action_masks=True)
    assert model.learn(60).num_timesteps == 60


def test_a_saved_model_holds_no_data_and_asks_for_it_only_to_train():
    DQFD.make(demonstrations=(arrays := played(DQFD.env()))).learn(4).save("model")
    with pytest.raises(ValueError, match="DQfD needs demonstrations"):
        DQfD.load("model", DQFD.env()).learn(4)
    assert DQfD.load("model", DQFD.env(), demonstrations=arrays).learn(12)._n_updates == 3 + 2


@given(st.lists(st.sampled_from([0, 0, 1, 2]), min_size=1, max_size=12), st.sampled_from([np.int8, np.float64, bool]))
def test_a_window_stops_at_each_flag_each_jump_and_the_end(events, flags):
    events, numbers = np.array(events), np.cumsum([0, *events[:-1]]) * 100.0 + np.arange(len(events))
    arrays = {"observations": numbers[:, None], "next_observations": numbers[:, None] + 1, "rewards": numbers.tolist()}
    arrays |= {"actions": np.full((len(events), 1), -4.0), "terminations": (events == 1).astype(flags)}
    buffer = as_buffer(arrays | {"truncations": [0] * len(events)}, spaces.Box(0, 1, (1,)), SHIFTED, False)
    assert buffer.dones[:, 0].tolist() == [*(events[:-1] > 0), 1]
    assert np.array_equal(buffer.dones[:, 0] > buffer.timeouts[:, 0], events == 1)
    assert set(buffer.actions.ravel()) == {1}


@pytest.mark.parametrize("space", [VECTOR, MIXED], ids=["flat", "dict"])
def test_a_file_a_replay_buffer_and_minari_give_the_same_steps(space, monkeypatch):
    import minari
    from minari.data_collector import EpisodeBuffer

    arrays = played(Noise(space, SHIFTED))
    np.savez_compressed("mine", **arrays, infos=np.array([{}] * 24))
    for path in ("mine", "mine.npz", Path("mine.npz")):
        assert_same_steps(path, arrays, space)
    buffer = as_buffer(arrays, space, SHIFTED, False)
    assert_same_steps(buffer, arrays, space)

    def episode(rows):
        def along(seen, following):
            return np.concatenate([seen[rows, 0], following[rows[-1:], 0]])

        seen, following = buffer.observations, buffer.next_observations
        if isinstance(seen, dict):
            shaped = {key: along(seen[key], following[key]).reshape(-1, *space[key].shape) for key in seen}
        fields = {name: arrays[name][rows] for name in ("actions", "rewards", "terminations", "truncations")}
        return EpisodeBuffer(observations=shaped if isinstance(seen, dict) else along(seen, following), **fields)

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path.cwd()))
    episodes = [episode(rows) for rows in np.split(np.arange(24), np.flatnonzero(buffer.dones[:-1]) + 1)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It asks for an author, an env and more.
        dataset = minari.create_dataset_from_buffers("mine-v0", episodes, action_space=SHIFTED, observation_space=space)
    assert_same_steps(dataset, arrays, space)
    assert_same_steps("minari:mine-v0", arrays, space)
    with pytest.raises(UsageError, match="minari download other-v0"):
        as_buffer("minari:other-v0", space, SHIFTED, False)
    monkeypatch.setitem(sys.modules, "minari", None)
    with pytest.raises(UsageError, match=r"sb3-ext\[minari\]"):
        as_buffer("minari:mine-v0", space, SHIFTED, False)


@pytest.mark.parametrize("compact", [False, True])
def test_a_wrapped_buffer_of_several_envs_is_read_in_order(compact):
    options = {"optimize_memory_usage": compact, "replay_buffer_kwargs": {"handle_timeout_termination": not compact}}
    env = several(lambda: Counter(spaces.Discrete(2)), 2)
    stock = DQN("MlpPolicy", env, buffer_size=10, learning_starts=99, train_freq=1, **options).learn(16).replay_buffer
    buffer = as_buffer(stock, env.observation_space, env.action_space, False)
    assert buffer.observations.ravel().tolist() == [3, 4, 5, 6, 7][compact:] * 2
    assert buffer.timeouts.ravel().tolist() == [0, 0, 0, 0, 1][compact:] * 2


def test_images_are_taken_in_either_order_of_axes():
    arrays = played(Noise(IMAGE, SHIFTED), 4)
    model = DQFD.make(Noise(IMAGE, SHIFTED), policy="CnnPolicy", demonstrations=arrays)
    assert np.array_equal(
        model._sampler.expert_buffer().observations[:, 0], arrays["observations"].transpose(0, 3, 1, 2)
    )


def spoilt(name, row, value, dtype=float):
    array = played(Noise(VECTOR, SHIFTED))[name].astype(dtype)
    array[row] = value
    return {name: array}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (spoilt("actions", 7, 0), r"in row 7 of actions, 0.0 lies outside Discrete\(3, start=-5\)"),
        (spoilt("actions", 2, -4.5), "in row 2 of actions, -4.5 lies outside"),
        (spoilt("rewards", 3, np.nan), "in row 3 of rewards, nan is not finite"),
        (spoilt("next_observations", 5, 1e300), r"in row 5 of next_observations, 1e\+300 is not finite"),
        (spoilt("terminations", 1, 2), "in row 1 of terminations, 2.0 lies outside"),
        (spoilt("action_masks", 4, 0), "in row 4 of actions, -5 is not allowed by action_masks"),
        (spoilt("next_action_masks", 0, 0), "in row 0 of next_action_masks, 0 actions are allowed in mid-episode"),
        (spoilt("rewards", 0, None, object), "rewards is not an array of plain numbers"),
        (spoilt("rewards", 0, "x", str), "rewards must hold numbers"),
        ({"observations": np.zeros((24, 4))}, r"observations has the shape \(24, 4\), .* must be \(24, 3\)"),
        ({"rewards": np.zeros(23)}, r"rewards has the shape \(23,\)"),
        ({"actions": np.zeros(0)}, "no episodes"),
        ({"terminations": None, "terminals": np.zeros(24)}, "there is no array terminations, only .*terminals"),
        ({"format": np.array(2)}, "format 2. Upgrade"),
        ({"format": np.array("rlds")}, "format must be one number, or absent; got rlds"),
    ],
)
def test_bad_demonstrations_are_refused_with_the_array_and_the_row(changes, message):
    arrays = played(Noise(VECTOR, SHIFTED)) | changes
    np.savez("bad", **{name: array for name, array in arrays.items() if array is not None})
    with pytest.raises(UsageError, match=f"demonstrations in bad.npz: .*{message}"):
        DQFD.make(Noise(VECTOR, SHIFTED), demonstrations="bad.npz", use_action_masks=True)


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


def test_a_recorded_run_teaches_another(command):
    env, short = "tests.support.registered:Masked-v0", {"use_action_masks": True, "normalize": True, "batch_size": 8}
    runs.train("dual-clip-ppo", env, overrides=short | {"n_steps": 8}, timesteps=8, seed=0, out="expert")
    assert command("record expert --episodes 3").out == f"{Path('expert/demonstrations.npz')}\n"
    assert "already exists" in command("record expert", status=2).err
    with np.load("expert/demonstrations.npz") as file:
        assert (file["format"], file["terminations"].sum(), file["rewards"].sum()) == (1, 3, 15)
        assert file["observations"].mean() > 30  # As the env gave them, and not normalised.
        assert np.array_equal(file["observations"][1:5], file["next_observations"][:4])
    short |= {"demonstrations": "expert/demonstrations.npz", "pretrain_steps": 2}
    assert runs.evaluate(runs.train("dqfd", env, overrides=short, timesteps=8, seed=0), 1).mean_reward == 5
    assert "nowhere.npz" in command(f"train dqfd {env} --set demonstrations=nowhere.npz", status=2).err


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
