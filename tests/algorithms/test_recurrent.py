"""What the recurrent classes share: their states, their previous actions, and training on what was seen in acting."""

from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecNormalize

from sb3_ext.functional.observations import map_parts
from sb3_ext.loops.torch_engine import TorchOffPolicyEngine
from tests.support import algorithms as a
from tests.support.algorithms import Calling, assert_identical, distance, logs, weights
from tests.support.envs import IMAGE, MIXED, TORQUE, VECTOR, Noise, Restricted, several
from tests.support.resuming import assert_resumes_exactly, classic
from tests.support.vector_envs import counting

OFF_POLICY = a.without(a.WITH_MEMORY, a.RECURRENT_PPO)
ACTOR_CRITICS = [a.RECURRENT_SAC, a.RECURRENT_TD3]
LAST_ACTION = {"previous_action": True}
FROZEN = {"learning_rate": 0.0}
SMALL = {"lstm_hidden_size": 5, "n_lstm_layers": 2}
WHOLE = spaces.Box(np.array([0, 7]), np.array([4, 7]), dtype=np.int32)
NOISE = {"action_noise": NormalActionNoise(np.zeros(2), np.ones(2))}


def encoded(action, space):
    if isinstance(space, spaces.Box):
        half_range = (space.high - space.low) / 2
        return np.where(half_range, (action - space.low) / np.where(half_range, half_range, 1) - 1, 0)
    return spaces.flatten(space, action)


def by_hand(lstm, observations, actions, space):
    """Step an LSTM from zeros. ``actions`` are the env's before each observation, with ``None`` for the first."""
    state = None
    for seen, action in zip(observations, actions, strict=True):
        before = np.zeros(spaces.flatdim(space)) if action is None else encoded(action, space)
        output, state = lstm(torch.tensor(np.append(seen, before), dtype=torch.float32)[None, None], state)
    return torch.cat([torch.as_tensor(seen), output[0, 0]])


class Recorded(Noise):
    """Keeps each episode's observations, and the action before each."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.episodes = []

    def reset(self, **kwargs):
        self.episodes.append(([(outcome := super().reset(**kwargs))[0]], [None]))
        return outcome

    def step(self, action):
        self.episodes[-1][0].append((outcome := super().step(action))[0])
        self.episodes[-1][1].append(np.array(action))
        return outcome


def history_of(model, observation):
    """Return the observations of one episode up to this one, and the action before each."""
    for seen, actions in (episode for env in model.env.envs for episode in env.episodes):
        for count in (index + 1 for index, each in enumerate(seen) if np.array_equal(each, observation)):
            return seen[:count], actions[:count]
    raise LookupError(observation)


@pytest.mark.parametrize("subject", a.WITH_MEMORY, ids=str)
def test_only_a_finished_envs_state_is_reset_and_no_state_passes_between_envs(subject):
    model, batch = subject.make(**LAST_ACTION), np.float32([[1, 0, 0], [0, 1, 1]])
    predict = partial(model.predict, deterministic=True)
    _, first = predict(batch)
    _, second = predict(batch, first, np.array([True, False]))
    assert [part.shape[:2] for part in first] == [(1, 2)] * 3
    assert np.array_equal(second[0][:, 0], first[0][:, 0])
    assert not np.allclose(second[0][:, 1], first[0][:, 1])
    alone = predict(batch[1], predict(batch[1])[1])[1]
    for part, both in zip(alone, second, strict=True):
        np.testing.assert_allclose(part[:, 0], both[:, 1], atol=1e-6)
    assert not np.allclose(predict(batch, (*first[:2], 1 - first[2]))[1][0], predict(batch, first)[1][0])
    for wrong in (first[:2], alone):
        with pytest.raises(ValueError, match=r"a pair of arrays of the shape \(1, 2, 64\), then the previous action"):
            predict(batch, wrong)


@pytest.mark.quick
@pytest.mark.parametrize("space", [*a.ANY_ACTION, WHOLE, spaces.Box(0, 6000, (2, 2))], ids=str)
def test_the_state_holds_the_action_that_predict_returned(space):
    model = a.RECURRENT_PPO.make(Noise(VECTOR, space), policy_kwargs={"log_std_init": 1}, **LAST_ACTION)
    actions, state = model.predict(np.ones((9, 3), np.float32))
    np.testing.assert_allclose(state[2][0], [encoded(each, space).ravel() for each in actions], atol=1e-6)


@pytest.mark.parametrize(
    ("subject", "observations", "actions", "options"),
    [
        (a.RECURRENT, VECTOR, a.DISCRETE[0], {"burn_in": 0}),
        (a.RECURRENT, MIXED, a.DISCRETE[1], {"burn_in": 5, **LAST_ACTION}),
        (a.RECURRENT_SAC, MIXED, TORQUE, LAST_ACTION),
        (a.RECURRENT_SAC, VECTOR, WHOLE, {"burn_in": 5, **LAST_ACTION}),
        (a.RECURRENT_TD3, spaces.Discrete(4, start=3), TORQUE, {"burn_in": 0, **NOISE, **LAST_ACTION}),
        (a.RECURRENT_TD3, VECTOR, TORQUE, {}),
    ],
)
def test_with_frozen_weights_replay_gives_what_was_seen_when_acting(subject, observations, actions, options):
    env = several(lambda: Noise(observations, actions), 3)
    model = subject.make(env, buffer_size=60, learning_starts=45, policy_kwargs=SMALL, **FROZEN, **options)
    network, seen = getattr(model, "actor", None) or model.q_net, []
    network.lstm.register_forward_hook(lambda lstm, _, out: None if lstm.training else seen.append(out[0][:, 0]))
    buffer, stored = model.learn(90).replay_buffer, torch.stack(seen[20:] + seen[10:20])
    sequences = model._sampler.draw(200)
    has_burn_in = sequences.burn_in.lengths > 0
    assert has_burn_in.any() == bool(model.burn_in)
    sequences.history.states[has_burn_in] = 9  # A burn-in must replace these.
    replayed, (starts,) = model._recurrence.unroll(network, sequences)[..., -5:], model._sampler._mix.slots
    rows, times = sequences.is_real.nonzero()
    assert buffer.full
    torch.testing.assert_close(replayed[rows, times], stored[(starts[rows] // 3 + times) % 20, starts[rows] % 3])


@pytest.mark.parametrize("subject", ACTOR_CRITICS, ids=str)
@pytest.mark.parametrize("burn_in", [0, 2, 5])
def test_the_critics_start_from_zeros_and_see_only_their_own_episode(subject, burn_in):
    options = {"burn_in": burn_in, "n_steps": 2, "learning_starts": 99, **LAST_ACTION, **NOISE}
    model = subject.make(several(partial(Recorded, time_limit=11), 2), policy_kwargs=SMALL, **options).learn(60)
    sequences = model._sampler.draw(12)
    latents = model._recurrence.latents(model.critic, sequences, from_zeros=True)
    for index, time in enumerate(sequences.is_real.nonzero()[1]):
        age = len(history_of(model, sequences.steps.observations[index])[0]) - 1
        first = max(age - time - burn_in, 0)
        for found, seen in zip(latents, (sequences.steps.observations, sequences.next_observations), strict=True):
            history = (each[first:] for each in history_of(model, seen[index]))
            torch.testing.assert_close(found.values[index], by_hand(model.critic.lstm, *history, TORQUE))


@pytest.mark.quick
@pytest.mark.parametrize("subject", ACTOR_CRITICS, ids=str)
def test_the_targets_and_the_actors_loss_use_the_right_networks_and_states(subject):
    calls = {}

    class Watching(subject.cls):
        def compute_critic_loss(self, batch, q_values, targets):
            calls.update(batch=batch, q_values=q_values, targets=targets)
            return super().compute_critic_loss(batch, q_values, targets)

        def compute_actor_loss(self, batch, actions, q_values, *more):
            calls.update(actions=actions, actor_values=q_values)
            return super().compute_actor_loss(batch, actions, q_values, *more)

    is_sac = subject is a.RECURRENT_SAC
    options = {"ent_coef": 0.0} if is_sac else {"target_policy_noise": 0.0, "policy_delay": 1}
    options |= {"burn_in": 2, "n_steps": 2, "learning_starts": 99, "tau": 0.0, "batch_size": 8, **LAST_ACTION, **FROZEN}
    model = subject.make(several(Recorded, 2), cls=Watching, policy_kwargs=SMALL, **options)
    for weight in model.critic_target.parameters():
        weight.detach().add_(0.2 * torch.randn_like(weight))
    if is_sac:
        a.set_output(model.actor.log_std, [-20.0, -20.0])
    model.learn(40).train(1)

    def values(critic, observation, action, step):
        age = len(history_of(model, step)[0]) - 1
        history = (each[max(age - age % 3 - 2, 0) :] for each in history_of(model, observation))
        inputs = torch.cat([by_hand(critic.lstm, *history, TORQUE), action])
        return torch.cat([network(inputs) for network in critic.q_networks])

    def action(observation):
        latent = by_hand(model.actor.lstm, *history_of(model, observation), TORQUE)
        return model.actor.mu(model.actor.latent_pi(latent)).tanh() if is_sac else model.actor.mu(latent)

    batch, close = calls["batch"], partial(torch.testing.assert_close, rtol=1e-4, atol=1e-5)
    for index, (seen, later) in enumerate(zip(batch.observations, batch.next_observations, strict=True)):
        close(calls["q_values"][:, index], values(model.critic, seen, batch.actions[index], seen))
        next_value = values(model.critic_target, later, action(later), seen).min()
        close(calls["targets"][index], batch.rewards[index] + batch.discounts[index] * next_value)
        close(calls["actions"][index], action(seen))
        actor_values = values(model.critic, seen, action(seen), seen)
        close(calls["actor_values"][index], actor_values.min() if is_sac else actor_values[0])


DDPG = {"policy_delay": 1, "target_policy_noise": 0.0, "policy_kwargs": {"n_critics": 1}}


@pytest.mark.parametrize(
    ("subject", "options", "relative", "shared"),
    [
        (a.RECURRENT_SAC, {}, a.HUBER_SAC, {"policy_delay": 2, "huber_delta": 0.5, "prioritized_replay": True}),
        (a.RECURRENT_TD3, {}, a.HUBER_TD3, {"huber_delta": None, "critic_learning_rate": 0.01}),
        (a.RECURRENT_TD3, DDPG, a.HUBER_DDPG, {}),
    ],
    ids=["SAC", "TD3", "DDPG"],
)
def test_with_silent_lstms_an_update_is_that_of_the_class_without_memory(subject, options, relative, shared):
    """An LSTM whose weights are zeros gives zeros, so its columns of the first layers have no effect."""
    recurrent = subject.make(learning_starts=99, n_steps=2, **options, **shared)
    plain = relative.make(**shared)
    for name, weight in recurrent.policy.named_parameters():
        if "lstm" in name:
            weight.requires_grad_(False).zero_()

    def without_lstms():
        kept = {name: each for name, each in weights(recurrent).items() if "lstm" not in name}
        is_first = {name: each.ndim == 2 and each.shape[1] > 64 for name, each in kept.items()}
        return {name: each[:, np.r_[:3, 67 : each.shape[1]]] if is_first[name] else each for name, each in kept.items()}

    plain.policy.load_state_dict(before := without_lstms())
    recurrent.learn(40)
    for step in range(4):
        sequences, results = recurrent._sampler.draw(5), []
        for model, batch in ((recurrent, sequences), (plain, sequences.steps)):
            torch.manual_seed(step)
            model._n_updates += 1
            results.append(TorchOffPolicyEngine(model).update(batch))
        assert results[0][0] == pytest.approx(results[1][0], rel=1e-4)
        np.testing.assert_allclose(results[0][1], results[1][1], atol=1e-5)
    assert distance(without_lstms(), weights(plain)) < 1e-5 < 1e-3 < distance(before, weights(plain))


@pytest.mark.parametrize("subject", OFF_POLICY, ids=str)
def test_padding_is_in_no_loss_and_every_lstm_is_trained(subject):
    def updated(filler):
        options = {"learning_starts": 99, "n_steps": 2, "sequence_length": 5, "burn_in": 7, **LAST_ACTION}
        model = subject.make(Noise(VECTOR, subject.action_spaces[0], time_limit=13), **options).learn(60)
        sequences, before = model._sampler.draw(16), weights(model)
        for history in (sequences.history, sequences.burn_in):
            is_padding = np.arange(history.is_first.shape[1]) >= history.lengths[:, None]
            assert is_padding.any()
            history.observations[is_padding], history.previous_actions[is_padding] = filler, filler
        TorchOffPolicyEngine(model).update(sequences)
        return before, weights(model)

    (before, after), (_, other) = updated(0), updated(2)
    assert_identical(after, other)
    assert all((before[name] != after[name]).any() for name in before if "lstm" in name and "target" not in name)


@pytest.mark.parametrize("subject", a.WITH_MEMORY, ids=str)
def test_the_calls_of_an_lstm_in_an_update_do_not_grow_with_the_sequences(subject):
    def calls(length):
        options = {"n_steps": 32, "batch_size": 32} if subject.on_policy else {"burn_in": length, "learning_starts": 99}
        env = Noise(VECTOR, subject.action_spaces[0], time_limit=99, ending=0)
        model, found = subject.make(env, sequence_length=length, **options).learn(64), []
        for lstm in (each for each in model.policy.modules() if isinstance(each, torch.nn.LSTM)):
            lstm.register_forward_hook(lambda *_: found.append(1))
        model.train() if subject.on_policy else model.train(2, 16)
        return len(found)

    assert 0 < calls(4) == calls(16)


PICTURE = spaces.Dict(camera=IMAGE, position=VECTOR)
OWN = {"normalize_observations": True, "normalize_actions": True, "normalize_returns": True, "layer_norm": True}


@pytest.mark.parametrize(
    ("make", "options"),
    [
        *((partial(Noise, VECTOR, space), LAST_ACTION) for space in (*a.ANY_ACTION, WHOLE)),
        (partial(Noise, MIXED, TORQUE), OWN | LAST_ACTION),
        (partial(Noise, PICTURE, TORQUE), {"policy_kwargs": {"share_features_extractor": False}}),
        (partial(Noise, spaces.Discrete(4, start=3), TORQUE), {"use_sde": True, "sequence_length": 99}),
        (partial(Restricted, VECTOR, spaces.MultiBinary(2)), {"use_action_masks": True, "rnd_coef": 0.5}),
        (Restricted, {"use_action_masks": True, "recompute_advantage": True, **LAST_ACTION}),
        (None, {"recompute_advantage": True, "rnd_coef": 0.5, **LAST_ACTION}),
    ],
)
def test_with_frozen_weights_every_ratio_is_1_and_every_step_is_trained_on_once(make, options):
    counts = []

    class Watching(a.RECURRENT_PPO.cls):
        def compute_policy_loss(self, batch, log_probs, advantages, clip_range):
            torch.testing.assert_close(log_probs, batch.old_log_probs)
            counts.append(len(log_probs))
            return super().compute_policy_loss(batch, log_probs, advantages, clip_range)

        def compute_value_loss(self, batch, values, clip_range):
            torch.testing.assert_close(values, batch.old_values)
            return super().compute_value_loss(batch, values, clip_range)

    env = counting("batched", 3, a.DISCRETE[0]) if make is None else several(make, 3)
    policy_kwargs = SMALL | {"ortho_init": False} | options.get("policy_kwargs", {})
    model = a.RECURRENT_PPO.make(env, cls=Watching, **FROZEN, **options | {"policy_kwargs": policy_kwargs}).learn(96)
    assert sum(counts) == 2 * 96 if make else 96 < sum(counts) < 2 * 96  # A vector env's reset steps are left out.
    assert logs(model)["train/approx_kl"] < 1e-6


@pytest.mark.quick
@pytest.mark.parametrize("recompute", [False, True])
def test_ppos_values_and_bootstraps_are_those_of_each_episode_alone(recompute):
    options = {"gamma": 0.5, "gae_lambda": 0.0, "recompute_advantage": recompute, **LAST_ACTION, **FROZEN}
    model = a.RECURRENT_PPO.make(several(partial(Recorded, ending=0), 2), policy_kwargs=SMALL, **options)
    for env in model.env.envs:
        env.step = partial(lambda step, action: ((out := step(action))[0], 0.0, *out[2:]), env.step)
    buffer, policy = model.learn(64).rollout_buffer, model.policy

    def value(seen, actions):
        latent = by_hand(policy.lstm_critic, seen, actions, TORQUE)
        return policy.value_net(policy.mlp_extractor.forward_critic(latent)).item()

    assert model._time_limits
    for index, env in enumerate(model.env.envs):
        steps = [(episode, count) for episode in env.episodes for count in range(1, len(episode[0]))][16:]
        for step, ((seen, actions), count) in enumerate(steps):
            assert buffer.values[step, index] == pytest.approx(value(seen[:count], actions[:count]), abs=1e-5)
            next_value = value(seen[: count + 1], actions[: count + 1])
            assert buffer.returns[step, index] == pytest.approx(0.5 * next_value, abs=1e-5)


def test_with_silent_lstms_ppos_update_is_that_of_dual_clip_ppo():
    options = {"batch_size": 32, "n_epochs": 3, "value_clip": 0.1, "recompute_advantage": True, "ent_coef": 0.1}
    recurrent, plain = (
        each.make(several(Noise, 2), backend="torch", **options) for each in (a.RECURRENT_PPO, a.DUAL_CLIP)
    )
    for name, weight in recurrent.policy.named_parameters():
        if "lstm" in name:
            weight.requires_grad_(False).zero_()

    def without_lstms():
        kept = {name: each for name, each in weights(recurrent).items() if "lstm" not in name}
        return {name: each[:, :3] if each.shape[1:] == (67,) else each for name, each in kept.items()}

    plain.policy.load_state_dict(before := without_lstms())
    for model in (recurrent, plain):
        model.set_random_seed(0)
        model.learn(64)
    assert distance(without_lstms(), weights(plain)) < 1e-5 < 1e-3 < distance(before, weights(plain))


@pytest.mark.parametrize(
    ("subject", "options"),
    [
        *((a.RECURRENT_PPO, each) for each in ({"sequence_length": 1}, {"rnd_coef": 5.0}, {"dual_clip": 1.00001})),
        (a.RECURRENT_PPO, {"schedule_per_minibatch": True}),
        *(
            (subject, each)
            for subject in ACTOR_CRITICS
            for each in ({"sequence_length": 5}, {"burn_in": 0}, {"n_steps": 2}, {"prioritized_replay": True})
        ),
        (a.RECURRENT_SAC, {"rnd_coef": 5.0}),
        (a.RECURRENT_SAC, {"use_sde": True, "use_sde_at_warmup": True}),
    ],
    ids=str,
)
def test_each_option_changes_the_update(subject, options):
    shared = {"learning_rate": lambda left: 0.001 + 0.01 * left, "use_sde": "use_sde" in options}
    shared = {name: value for name, value in shared.items() if value}
    changed, plain = (subject.make(**shared | each).learn(32) for each in (options, {}))
    assert distance(weights(changed), weights(plain)) > 1e-5


@pytest.mark.parametrize(
    ("subject", "options"),
    [
        (a.RECURRENT, {"prioritized_replay": True, "buffer_size": 70, "train_freq": 2}),
        (a.RECURRENT_PPO, {"normalize_observations": True, "recompute_advantage": True, "rnd_coef": 0.1}),
        (a.RECURRENT_SAC, {"prioritized_replay": True, "buffer_size": 70}),
        (a.RECURRENT_TD3, {"action_noise": NormalActionNoise(np.zeros(1), np.ones(1)), "normalize_returns": True}),
    ],
    ids=lambda each: "" if isinstance(each, dict) else str(each),
)
def test_a_resume_is_exact(subject, options):
    wrap = VecNormalize if "buffer_size" in options else lambda env: env
    assert_resumes_exactly(lambda: subject.make(wrap(classic(subject)), **LAST_ACTION, **options))


@pytest.mark.parametrize("subject", a.WITH_MEMORY, ids=str)
def test_a_callback_that_predicts_leaves_the_state_of_training_alone(subject):
    def predict(callback):
        callback.model.predict(np.ones(3, np.float32), deterministic=True)

    watched, plain = (subject.make(**LAST_ACTION).learn(30, each) for each in (Calling(predict), None))
    assert_identical(weights(watched), weights(plain))


@pytest.mark.parametrize("subject", a.WITH_MEMORY, ids=str)
def test_the_previous_action_is_saved_with_the_model_and_its_policy_and_cannot_change(subject):
    (model := subject.make(several(subject.env, 2), **LAST_ACTION).learn(16)).save("model")
    model.policy.save("policy")
    seen = map_parts(np.ones_like, model._last_obs)
    expected = model.predict(seen, state := model.predict(seen)[1], deterministic=True)
    for loaded in (subject.cls.load("model"), type(model.policy).load("policy")):
        np.testing.assert_equal(loaded.predict(seen, state, deterministic=True), expected)
    assert subject.cls.load("model", several(subject.env, 3)).learn(24, reset_num_timesteps=False)._n_updates
    with pytest.raises(ValueError, match="previous_action cannot be changed by load"):
        subject.cls.load("model", previous_action=False)
    model.previous_action = False
    with pytest.raises(ValueError, match="previous_action cannot be changed"):
        model.learn(1)


@pytest.mark.parametrize("subject", ACTOR_CRITICS, ids=str)
def test_an_actor_is_saved_by_itself(subject):
    (actor := subject.make(policy_kwargs=SMALL, **LAST_ACTION).actor).save("actor")
    assert_identical(type(actor).load("actor").state_dict(), actor.state_dict())


@pytest.mark.quick
def test_ppos_sequences_are_as_long_as_was_asked():
    def longest(model):
        return model._recurrence.cut(model.learn(1).rollout_buffer).lengths.max()

    make = partial(Noise, time_limit=99, ending=0)
    assert longest(a.RECURRENT_PPO.make(make(), sequence_length=12, batch_size=4)) == 12
    assert longest(a.RECURRENT_PPO.cls.recommended(make, n_envs=32, sequence_length=40, n_epochs=1, seed=0)) == 40


class OwnSampling(RolloutBuffer):
    def get(self, batch_size=None):
        yield from super().get(batch_size)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("subject", "options", "message"),
    [
        (a.RECURRENT_PPO, {"policy": type(a.DUAL_CLIP.make().policy)}, "must subclass .*RecurrentPPOPolicy"),
        (a.RECURRENT_PPO, {"rollout_buffer_class": OwnSampling}, r"cannot use the get\(\)"),
        (a.RECURRENT_PPO, {"backend": "fused"}, "RecurrentDualClipPPO has no fused engine"),
        (a.RECURRENT_PPO, {"dual_clip": 1}, "dual_clip must be"),
        (a.RECURRENT_SAC, {"policy_kwargs": LAST_ACTION}, "previous_action is an option of RecurrentSAC"),
        (a.RECURRENT_SAC, {"previous_action": "yes"}, "previous_action must be True or False"),
        (a.RECURRENT_TD3, {"policy_kwargs": {"share_features_extractor": True}}, "cannot have share_features"),
        (a.RECURRENT_TD3, {"replay_buffer_kwargs": {"n_sampled_goal": 4}}, "cannot be used with RecurrentTD3"),
    ],
)
def test_what_cannot_work_is_refused_by_name(subject, options, message):
    with pytest.raises(ValueError, match=message):
        subject.make(**options).learn(1)
