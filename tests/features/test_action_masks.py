"""Action masks: no illegal action is sent, and none counts in a loss or a target."""

import math

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.evaluation import evaluate_policy
from stable_baselines3.common.buffers import NStepReplayBuffer, RolloutBuffer
from stable_baselines3.common.vec_env import SubprocVecEnv, VecNormalize

from sb3_ext import Agent, ExtReplayBuffer, UsageError, runs
from sb3_ext.buffers import adapter
from tests.support.algorithms import (
    CATEGORICAL,
    DISCRETE_SAC,
    DOUBLE_DQN,
    DUAL_CLIP,
    HUBER_TD3,
    SHORT_PPO,
    SUBJECTS,
    VALUE_CLIP,
    assert_agree,
    distance,
    learned_state,
    logs,
    set_last_output,
    set_output,
    weights,
    without,
)
from tests.support.envs import IMAGE, TORQUE, Fixed, Noise, Restricted, several
from tests.support.resuming import assert_resumes_exactly

MASKABLE = [subject for subject in SUBJECTS if isinstance(subject.action_spaces[0], spaces.Discrete)]


PAIRS = [
    (subject, space) for subject in without(MASKABLE, VALUE_CLIP) for space in subject.action_spaces if space != TORQUE
]


def masked(subject, env=None, **options):
    return subject.make(Restricted() if env is None else env, use_action_masks=True, **options)


@pytest.mark.parametrize(("subject", "space"), PAIRS, ids=str)
def test_both_backends_take_only_legal_actions_and_learn_alike(subject, space):
    models = []
    for backend in ("torch", "fused"):
        models.append(masked(subject, several(lambda: Restricted(action_space=space), 2), backend=backend).learn(64))
        start = weights(masked(subject, Restricted(action_space=space)))
        assert distance(weights(models[-1]), start) > 1e-4
    assert_agree(*map(learned_state, models))
    for model in models:
        for deterministic in (False, True):
            env = VecNormalize(several(lambda: Restricted(action_space=space)))
            evaluate_policy(model, env, 6, deterministic=deterministic, warn=False)


@pytest.mark.parametrize("subject", MASKABLE, ids=str)
def test_masks_that_allow_everything_change_nothing(subject, backend):
    class AllLegal(Noise):
        def action_masks(self):
            return [1, 1, 1]

    def trained(**options):
        env = AllLegal(action_space=spaces.Discrete(3))
        # A masked draw from a space takes other random numbers than a free one.
        env.action_space.sample = lambda mask=None: np.int64(np.random.randint(3))
        return weights(subject.make(env, backend=backend, **options).learn(48))

    assert distance(trained(use_action_masks=True), trained()) < 1e-7


@pytest.mark.quick
@pytest.mark.parametrize("space", [spaces.Discrete(4), spaces.MultiDiscrete([3, 2])], ids=str)
def test_ppo_gives_the_weights_of_maskable_ppo(space, backend):
    def envs():
        return several(lambda: Restricted(action_space=space), 2)

    shared = {**SHORT_PPO, "ent_coef": 0.1, "seed": 0, "policy_kwargs": {"net_arch": [16, 8]}}
    theirs = MaskablePPO("MlpPolicy", envs(), **shared)
    start = weights(theirs)
    theirs.learn(96)
    ours = masked(DUAL_CLIP, envs(), ent_coef=0.1, dual_clip=None, backend=backend).learn(96)
    assert distance(weights(ours), weights(theirs)) < 1e-3 * distance(start, weights(theirs))
    assert logs(ours)["train/entropy_loss"] == pytest.approx(logs(theirs)["train/entropy_loss"], rel=1e-4)


def frozen(subject, **options):
    return masked(subject, Fixed(), learning_rate=0.0, tau=0.0, gamma=0.5, learning_starts=2, **options)


@pytest.mark.quick
@pytest.mark.parametrize("double_q", [False, True])
def test_a_q_target_takes_the_best_legal_action(backend, double_q):
    model = frozen(DOUBLE_DQN, backend=backend, double_q=double_q, huber_delta=None)
    set_last_output(model.q_net, [0, 1e-6, 50])
    set_last_output(model.q_net_target, [2, 4, 100])
    assert logs(model.learn(4))["train/loss"] == pytest.approx((1 + 0.5 * 4) ** 2 / 2, rel=1e-4)


def test_a_categorical_target_takes_the_best_legal_action(backend):
    model = frozen(CATEGORICAL, backend=backend, n_atoms=3, v_min=0, v_max=2)
    set_last_output(model.q_net, np.log([0.2, 0.3, 0.5] * 3))
    set_last_output(model.q_net_target, [50, 0, 0, 50, 0, 0, 0, 0, 50])
    # The legal actions are worth 0, so the target is the middle atom. The illegal one would give the top atom.
    assert logs(model.learn(4))["train/loss"] == pytest.approx(-math.log(0.3), rel=1e-4)


def test_discrete_sac_sums_over_legal_actions_and_aims_for_their_entropy(backend):
    options = {"ent_coef": "auto_2", "target_entropy_ratio": 0.5, "huber_delta": None}
    model = frozen(DISCRETE_SAC, backend=backend, **options)
    set_last_output(model.actor, [0, 0, 9])
    for head, target in zip(model.critic.heads, model.critic_target.heads, strict=True):
        set_output(head[-1], [0, 0, 70])
        set_output(target[-1], [1, 3, 100])
    logged, entropy = logs(model.learn(4)), math.log(2)
    assert logged["train/critic_loss"] == pytest.approx((1 + 0.5 * (2 + 2 * entropy)) ** 2, rel=1e-4)
    assert logged["train/actor_loss"] == pytest.approx(-2 * entropy, rel=1e-4)
    assert logged["train/ent_coef_loss"] == pytest.approx(math.log(2) * (entropy - 0.5 * entropy), rel=1e-4)


@pytest.mark.parametrize("n_steps", [1, 3])
def test_a_sample_has_the_masks_of_its_first_and_last_states(n_steps):
    model = masked(DOUBLE_DQN, env := Restricted(), n_steps=n_steps, prioritized_replay=True).learn(60)
    buffer = model.replay_buffer
    assert buffer.timeouts.any()
    batch, slots = adapter.draw_batch(buffer, 500, 0.9, None, masked=True)
    for sample, first in enumerate(slots):
        last = next(row for row in range(first, 60) if buffer.dones[row] or row in (first + n_steps - 1, 59))
        assert np.array_equal(batch.mask_bias[sample] == 0, env.history[first][0])
        if batch.discounts[sample]:
            assert np.array_equal(batch.next_mask_bias[sample] == 0, env.history[last][1])
    assert batch.weights.all()


def test_envs_in_other_processes_lose_no_transition_at_a_time_limit():
    env = SubprocVecEnv([Restricted] * 2, start_method="fork")
    assert masked(DUAL_CLIP, env).learn(32).num_timesteps == 32
    buffer = masked(DOUBLE_DQN, env, prioritized_replay=True).learn(80).replay_buffer
    env.close()
    batch, slots = adapter.draw_batch(buffer, 500, 0.9, None, masked=True)
    assert buffer.timeouts.take(slots).any()
    assert batch.weights.all()


@pytest.mark.parametrize("subject", [DUAL_CLIP, DOUBLE_DQN, DISCRETE_SAC], ids=str)
def test_images_saving_and_single_observations(subject):
    masked(subject, Restricted(IMAGE), policy="CnnPolicy").learn(16).save("model")
    model = subject.cls.load("model")
    for action in range(4):
        assert model.predict(IMAGE.sample(), action_masks=np.arange(4) == action)[0] == action
    with pytest.warns(UserWarning, match="given no action_masks"):
        model.predict(IMAGE.sample())


@pytest.mark.parametrize("subject", [DUAL_CLIP, DISCRETE_SAC], ids=str)
def test_a_resume_is_exact(subject):
    def env():
        return gym.make("tests.support.registered:Masked-v0", max_episode_steps=4)

    assert_resumes_exactly(lambda: masked(subject, several(env, 2)))


def test_a_saved_buffer_keeps_its_masks_and_one_without_them_is_refused():
    model = masked(DOUBLE_DQN).learn(20)
    model.save_replay_buffer("masked")
    (other := masked(DOUBLE_DQN)).load_replay_buffer("masked")
    assert np.array_equal(other.replay_buffer._masks, model.replay_buffer._masks)
    DOUBLE_DQN.make(Noise(action_space=spaces.Discrete(4))).learn(5).save_replay_buffer("plain")
    with pytest.raises(ValueError, match="filled without masks"):
        other.load_replay_buffer("plain")
    assert other.replay_buffer.size() == 20


def test_a_subclass_of_our_buffer_gets_masks_too(backend):
    class Mine(ExtReplayBuffer):
        pass

    plain = weights(masked(DOUBLE_DQN, backend=backend).learn(30))
    assert_agree(weights(masked(DOUBLE_DQN, backend=backend, replay_buffer_class=Mine).learn(30)), plain)


@pytest.mark.parametrize("algorithm", ["dual-clip-ppo", "double-dqn"])
def test_a_run_keeps_to_the_masks_in_evaluation_and_video(algorithm):
    overrides = {"use_action_masks": True, "n_steps": 8, "batch_size": 8}
    agent = Agent.load(
        runs.train(algorithm, "tests.support.registered:Masked-v0", overrides=overrides, timesteps=8, seed=0)
    )
    assert agent.evaluate(3, deterministic=False).mean_reward == agent.record_video("masked.gif").mean_reward == 5


@pytest.mark.parametrize(
    ("masks", "message"),
    [
        ([True, False], r"must hold 4 flags .* got the shape \(1, 2\)"),
        ([0, 1, 2, 3], "only True and False"),
        ([[1, 0, 1], [1]], "one flat array of 4 flags"),
        ([0, 0, 0, 0], "allows no action in row 0"),
        (None, "must hold 4 flags"),
    ],
)
@pytest.mark.parametrize("subject", [DUAL_CLIP, DOUBLE_DQN], ids=str)
def test_a_bad_mask_is_refused_before_any_action(subject, masks, message):
    env = Noise(action_space=spaces.Discrete(4))
    env.action_masks = lambda: masks
    with pytest.raises(UsageError, match=message):  # Which a command prints without a traceback.
        masked(subject, env).learn(16)
    assert not env.actions


class OwnRollouts(RolloutBuffer):
    pass


@pytest.mark.parametrize(
    ("subject", "env", "options", "message"),
    [
        (DUAL_CLIP, DUAL_CLIP.env(), {}, r"needs an env with an action_masks\(\) method"),
        (DISCRETE_SAC, DISCRETE_SAC.env(), {}, r"needs an env with an action_masks\(\) method"),
        (DUAL_CLIP, Noise(), {}, "Action masks need Discrete"),
        (HUBER_TD3, Noise(), {}, "use_action_masks"),
        (DUAL_CLIP, None, {"rollout_buffer_class": OwnRollouts}, "use_action_masks=True cannot work with a custom"),
        (DOUBLE_DQN, None, {"replay_buffer_class": NStepReplayBuffer}, "use_action_masks=True cannot work with this"),
        (DOUBLE_DQN, None, {"optimize_memory_usage": True}, "cannot be combined with .* action masks"),
    ],
)
def test_what_cannot_work_is_refused_by_name(subject, env, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        masked(subject, env, **options).learn(16)


def test_masking_leaves_no_hook_behind():
    model = masked(DUAL_CLIP, backend="torch").learn(16)
    model.backend = "auto"
    assert model.active_backend == "fused"
    assert torch.isfinite(model.policy.action_net(torch.zeros(1, 8))).all()


@pytest.mark.parametrize("subject", [DUAL_CLIP, DOUBLE_DQN], ids=str)
def test_a_policy_that_bypasses_the_masks_is_stopped_before_an_illegal_action(subject):
    model = masked(subject)
    if subject.on_policy:
        policy = model.policy
        policy._get_action_dist_from_latent = lambda latent: policy.action_dist.proba_distribution(latent[:, :4])
    else:
        model.q_net._predict = lambda observation, deterministic: model.q_net.forward(observation).argmax(dim=1)
    with pytest.raises(ValueError, match="chose an action that the masks forbid"):
        model.learn(64)
