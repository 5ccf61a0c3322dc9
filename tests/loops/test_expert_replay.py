"""Every off-policy class mixes demonstrations into its batches. ``test_dqfd.py`` has what only ``DQfD`` does."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_ext import Agent, HuberSAC, UsageError, runs
from sb3_ext.demonstrations import sources
from sb3_ext.functional.observations import map_parts
from tests.support import algorithms as a
from tests.support.algorithms import assert_agree, distance, learned_state, played, weights
from tests.support.demonstrations import columns
from tests.support.envs import IMAGE, MIXED, TORQUE, VECTOR, Counter, Goals, Noise, Restricted, Steady, several
from tests.support.resuming import assert_resumes_exactly, classic

RECURRENT = a.without(a.WITH_MEMORY, a.RECURRENT_PPO)
STEADY = {"optimizer_kwargs": {"eps": 1e-3}}


def steps_of(drawn):
    return getattr(drawn, "steps", drawn)


def paying(subject, reward):
    return Steady(subject.action_spaces[0], reward, length=3, terminates=True)


@pytest.mark.quick
@pytest.mark.parametrize("subject", [*a.OFF_POLICY, *RECURRENT], ids=str)
def test_half_of_each_batch_is_the_experts_unless_another_share_is_asked_for(subject):
    options = {"demonstrations": played(paying(subject, 7.0)), "n_steps": 1, "learning_starts": 99}
    model = subject.make(paying(subject, 0.0), backend="torch", **options).learn(12)
    assert steps_of(model._sampler.draw(40)).rewards.mean() == 3.5
    model.demo_ratio = 0.25
    assert steps_of(model._sampler.draw(40)).rewards.mean() == 1.75
    model.demo_ratio = None
    assert steps_of(model._sampler.draw(3000)).rewards.mean() == pytest.approx(7 * 24 / 36, abs=0.2)
    model.demonstrations = None
    assert not steps_of(model._sampler.draw(40)).rewards.any()


@pytest.mark.parametrize(
    ("subject", "space", "options"),
    [
        *((subject, VECTOR, {}) for subject in a.OFF_POLICY),
        (a.HUBER_SAC, MIXED, {"n_steps": 3, "prioritized_replay": True, "rnd_coef": 0.5}),
        (a.HUBER_TD3, VECTOR, {"prioritized_replay": "loss-adjusted", "huber_delta": 0.1, "normalize_returns": True}),
        (a.DISCRETE_SAC, VECTOR, {"use_action_masks": True, "n_steps": 2, "normalize_observations": True}),
    ],
    ids=lambda each: "+".join(each) if type(each) is dict else str(each)[:14],
)
def test_a_class_stays_fused_and_trains_as_on_torch(subject, space, options):
    def make():
        return Restricted(space) if "use_action_masks" in options else subject.env(space)

    def trained(**more):
        return subject.make(several(make, 2), policy_kwargs=STEADY, **options, **more).learn(60)

    arrays = played(make())
    fused, on_torch = (trained(demonstrations=arrays, backend=backend) for backend in ("auto", "torch"))
    assert fused.active_backend == "fused"
    assert distance(weights(fused), weights(trained())) > 1e-4
    assert_agree(learned_state(on_torch), learned_state(fused))
    if "prioritized_replay" in options:
        assert len(set(fused.replay_buffer._expert._priorities.values)) > 5


@pytest.mark.parametrize("subject", RECURRENT, ids=str)
def test_the_experts_sequences_start_from_zeros_and_are_those_that_acting_would_have_stored(subject):
    options = {"sequence_length": 3, "burn_in": 4, "n_steps": 2, "previous_action": True, "prioritized_replay": True}
    make = lambda **more: subject.make(Noise(MIXED, subject.action_spaces[0], 11), **options | more)  # noqa: E731
    own = make(learning_starts=99).learn(40).replay_buffer
    model = make(demonstrations=own, demo_ratio=1).learn(16)
    drawn = model._sampler.draw(30)
    assert drawn.n_expert == len(drawn.steps.rewards)
    assert len(set(model.replay_buffer._expert._priorities.values)) > 5
    own._end_episodes()
    own.states[:] = 0
    expected = own.read(model._sampler._mix.slots[0], model._sampler._mix.weights, 4, 0.99, None, shortens_burn_in=True)
    for name in ("history", "burn_in", "steps", "is_real", "bootstrap_times"):
        ours, theirs = (getattr(each, name) for each in (drawn, expected))
        if name in ("history", "burn_in"):  # What stands before an episode's first step is never read.
            ours.previous_actions[ours.is_first] = theirs.previous_actions[theirs.is_first] = 0
        torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("subject", RECURRENT, ids=str)
def test_sequences_of_two_lengths_give_together_what_they_give_apart(subject):
    space, actions = spaces.Discrete(3, start=5), subject.action_spaces[0]
    options = {"demonstrations": played(Noise(space, actions, 2)), "sequence_length": 4, "previous_action": True}
    model = subject.make(Noise(space, actions, 11), learning_starts=99, **options).learn(40)
    network, drawn = getattr(model, "actor", None) or model.q_net, model._sampler.draw(16)
    mix, together = model._sampler._mix, model._recurrence.latents(network, drawn)
    apart = []
    for buffer, starts, importance in mix.parts(mix.weights):
        part = buffer.read(starts, importance, 2, 0.99, None)
        if buffer is not model.replay_buffer:
            assert drawn.n_expert == len(part.steps.rewards)
            part = part._replace(history=part.history._replace(states=np.zeros((len(starts), 2, 1, 64), np.float32)))
        apart.append(model._recurrence.latents(network, part))
    for found, parts in zip(together, zip(*apart, strict=True), strict=True):
        torch.testing.assert_close(found.values, torch.cat([each.values for each in parts]))


@pytest.mark.parametrize(
    ("space", "order"),
    [
        (VECTOR, None),
        (IMAGE, None),
        (spaces.Dict(camera=IMAGE, grid=spaces.Box(0, 1, (2, 2))), None),
        (VECTOR, "first"),
    ],
    ids=["vector", "image", "dict", "channels first"],
)
def test_single_frames_are_stacked_as_the_env_stacks_them(space, order):
    def trained(wrap, **options):
        return a.HUBER_SAC.make(wrap(several(lambda: Noise(space), 1)), learning_starts=99, **options).learn(30)

    def stacked(env):
        return VecFrameStack(env, 3, order)

    own, frames = trained(stacked).replay_buffer, sources.read(trained(lambda env: env).replay_buffer)
    as_the_env_gave = {name: each.transpose(0, 2, 3, 1) if each.ndim == 4 else each for name, each in frames.items()}
    for source in (as_the_env_gave, frames, own):
        expert = trained(stacked, demonstrations=source).replay_buffer._expert
        for name in ("observations", "next_observations"):
            np.testing.assert_equal(getattr(expert, name), map_parts(lambda part: part[:30], getattr(own, name)))


def test_frames_of_the_wrong_shape_are_refused():
    env, arrays = VecFrameStack(several(Noise, 1), 3), played(Noise(spaces.Box(0, 1, (2,))))
    with pytest.raises(
        UsageError, match=r"observations has the shape \(24, 2\).*row 0 has the shape \(2,\), and not \(3,\)"
    ):
        a.HUBER_SAC.make(env, demonstrations=arrays)


@pytest.mark.parametrize("subject", [a.HUBER_TD3, a.RECURRENT_TD3], ids=str)
def test_vec_normalize_applies_when_they_are_sampled(subject):
    arrays, env = played(Counter(TORQUE)), VecNormalize(several(lambda: Counter(TORQUE), 1), clip_obs=99)
    model = subject.make(env, demonstrations=arrays, demo_ratio=1, learning_starts=99).learn(20)
    batch = steps_of(model._sampler.draw(8))
    raw = env.unnormalize_obs(batch.observations)[:, 0].round()
    assert set(raw) <= set(range(24))
    np.testing.assert_allclose(batch.rewards, env.normalize_reward(raw + 1), rtol=1e-5)
    np.testing.assert_equal(model.replay_buffer._expert.observations[:, 0], arrays["observations"])


@pytest.mark.quick
@pytest.mark.parametrize("subject", [a.HUBER_SAC, a.RECURRENT_SAC], ids=str)
def test_they_count_in_the_statistics_even_if_they_come_late(subject):
    options = {"normalize_observations": True, "normalize_returns": True, "gamma": 0.5, "learning_starts": 99}
    arrays = played(paying(subject, 100.0))
    early = subject.make(paying(subject, 0.001), demonstrations=arrays, **options).learn(6)
    assert (early._largest_return, early.policy.observation_normalizer.count.item()) == (175, 30)
    late = subject.make(paying(subject, 0.001), **options).learn(6)
    late.demonstrations = arrays
    assert late.learn(6)._reward_scaling.scale() == 175 / 5


def test_hindsight_relabels_only_the_agents_own_steps():
    arrays = played(Goals(TORQUE))
    model = a.HUBER_SAC.make(Goals(TORQUE), demonstrations=arrays, replay_buffer_class=HerReplayBuffer).learn(24)
    is_real_goal = (model._sampler.draw(100).observations["desired_goal"] == 1).all(axis=1)
    assert is_real_goal[:50].all()
    assert is_real_goal[50:].mean() < 0.5


@pytest.mark.parametrize("subject", [a.HUBER_SAC, a.RECURRENT], ids=str)
def test_a_resume_is_exact(subject):
    arrays = played(classic(subject).envs[0].unwrapped)
    options = {"demonstrations": arrays, "buffer_size": 70, "prioritized_replay": True, "normalize_returns": True}
    assert_resumes_exactly(lambda: subject.make(classic(subject), **options))


@pytest.mark.parametrize("subject", [a.HUBER_SAC, a.RECURRENT_SAC], ids=str)
def test_what_a_saved_model_and_its_buffer_keep(subject):
    (model := subject.make(demonstrations=(arrays := played(Noise()))).learn(12)).save("model")
    model.save_replay_buffer("replay")

    def expert_size(model):
        expert = getattr(model.learn(12).replay_buffer, "_expert", None)
        return expert and expert.size()

    with pytest.warns(UserWarning, match="trained with demonstrations that its zip does not hold"):
        assert expert_size(subject.cls.load("model", Noise())) is None
    assert expert_size(subject.cls.load("model", Noise(), demonstrations=None)) is None
    assert expert_size(subject.cls.load("model", Noise(), demonstrations=played(Noise(), 7))) == 7
    (loaded := subject.cls.load("model", Noise())).load_replay_buffer("replay")
    assert expert_size(loaded) == 24
    (other := subject.make()).load_replay_buffer("replay")
    assert other.learn(12)._sampler.sources() == [other.replay_buffer]

    np.savez("expert", **arrays)
    subject.make(demonstrations="expert.npz").save("with_path")
    assert expert_size(subject.cls.load("with_path", Noise())) == 24
    with pytest.warns(UserWarning, match="has other demonstrations"):
        subject.make(demonstrations=played(Noise(), 7)).load_replay_buffer("replay")


@pytest.mark.quick
def test_a_zip_knows_of_demonstrations_that_were_assigned_and_never_read():
    np.savez("expert", **(arrays := played(Noise())))

    def reloaded(demonstrations):
        model = a.HUBER_SAC.make(demonstrations="expert.npz")
        model.demonstrations = demonstrations
        model.save("model")
        return HuberSAC.load("model", Noise()).learn(1)

    assert reloaded(Path("expert.npz")).replay_buffer._expert.size() == 24
    assert not reloaded(None)._sampler.has_demonstrations()
    with pytest.warns(UserWarning, match="its zip does not hold"):
        reloaded(arrays)


@pytest.mark.quick
def test_a_categorical_support_covers_the_experts_values():
    arrays = played(Steady(a.DISCRETE[0], 10.0, length=4))
    options = {"normalize_returns": True, "gamma": 0.9, "v_min": -10, "v_max": 10}
    model = a.CATEGORICAL.make(Steady(a.DISCRETE[0], 0.0), demonstrations=arrays, **options).learn(4)
    assert 10 / (1 - 0.9) / model._reward_scaling.scale() == pytest.approx(8)


@pytest.mark.parametrize("subject", [a.DOUBLE_DQN, a.RECURRENT], ids=str)
def test_actions_of_a_narrow_dtype(subject):
    env = Noise(VECTOR, spaces.Discrete(3, start=2, dtype=np.uint8))
    assert subject.make(env, demonstrations=played(env), demo_ratio=1).learn(12)._n_updates == 2


def test_they_are_never_overwritten():
    model = a.HUBER_SAC.make(buffer_size=8, demonstrations=played(Noise()))
    before = {name: array.copy() for name, array in columns(model.replay_buffer._expert).items()}
    np.testing.assert_equal(columns(model.learn(30).replay_buffer._expert), before)


class Custom(ReplayBuffer):
    pass


@pytest.mark.quick
@pytest.mark.parametrize(
    ("subject", "options", "message"),
    [
        (a.HUBER_SAC, {"replay_buffer_class": Custom}, "cannot be mixed with this Custom"),
        (a.HUBER_SAC, {"optimize_memory_usage": True}, "cannot be combined with demonstrations"),
        (a.VALUE_SAC, {"demonstrations": "nowhere.npz"}, "No such file"),
        (a.RECURRENT_TD3, {"demo_ratio": 2}, "demo_ratio must be"),
        (a.DUAL_CLIP, {}, "unexpected keyword argument 'demonstrations'"),
    ],
)
def test_what_cannot_work_is_refused_by_name(subject, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        subject.make(**{"demonstrations": played(Noise())} | options)


def test_a_run_takes_them_with_stacked_frames_and_its_model_opens_without_them():
    path = runs.record_demonstrations(lambda _: 1, episodes=1, env=gym.make("Pendulum-v1", max_episode_steps=9))
    overrides = {"demonstrations": path.name, "frame_stack": 2, "normalize": True, "learning_starts": 8, "eval_freq": 0}
    run = runs.train("huber-sac", "Pendulum-v1", overrides=overrides | {"batch_size": 8}, timesteps=12)
    path.unlink()
    model = Agent.load(run).model
    assert isinstance(model, HuberSAC)
    assert (model.demonstrations, model._n_updates) == (path.name, 4)
