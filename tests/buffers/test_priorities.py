"""Prioritized sampling: the sum tree, the importance weights, and priorities in training."""

import pickle

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from stable_baselines3 import DQN, HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.envs import BitFlippingEnv

from sb3_ext import ExtReplayBuffer, NonFiniteError
from sb3_ext.buffers import priorities as tree_kernels
from sb3_ext.buffers.priorities import Priorities
from tests.support.algorithms import (
    DOUBLE_DQN,
    HUBER_TD3,
    OFF_POLICY,
    RAINBOW,
    Calling,
    assert_agree,
    distance,
    linear_layers,
    logs,
    set_output,
    weights,
)
from tests.support.envs import Steady, several

NUMBER = spaces.Box(-1e6, 1e6, (1,))


def filled(count, capacity=None, **options):
    buffer = ExtReplayBuffer(capacity or count, NUMBER, NUMBER, prioritized=True, **options)
    for step in range(count):
        buffer.add(np.float32([step]), np.float32([step]), np.zeros(1), np.zeros(1), np.zeros(1), [{}])
    return buffer


@pytest.mark.parametrize("batch", [1, 32])
@pytest.mark.parametrize("count", [5, 77, 600])
def test_frequencies_follow_the_priorities(count, batch):
    buffer, errors = filled(count, 1000, alpha=0.7, eps=0.5), 4 * np.random.randn(count)
    buffer.update_priorities(np.arange(count), errors)
    drawn = np.concatenate([buffer._sample_slots(batch)[0] for _ in range(32_000 // batch)])
    priorities = (abs(errors) + 0.5) ** 0.7
    assert stats.chisquare(np.bincount(drawn, minlength=count), 32_000 * priorities / priorities.sum()).pvalue > 1e-3


@pytest.mark.quick
def test_weights_are_divided_by_the_largest_in_the_batch():
    buffer = filled(3, alpha=1, beta=0.5, eps=1e-12)
    buffer.update_priorities([0, 1, 2], [1e-12, -1, 4])
    samples = buffer.sample(10)
    assert samples.weights.shape == samples.rewards.shape == samples.dones.shape == (10, 1)
    assert dict(zip(samples.indices.tolist(), samples.weights.flatten().tolist(), strict=True)) == {1: 1, 2: 0.5}


@pytest.mark.quick
def test_new_items_get_the_largest_priority_so_far():
    buffer = filled(2, 3, alpha=0.5, eps=1)
    buffer.update_priorities([0], [24])
    buffer.update_priorities([0], [3])
    buffer.add(np.zeros(1), np.zeros(1), np.zeros(1), np.zeros(1), np.zeros(1), [{}])
    assert buffer._priorities.values.tolist() == [2, 1, 5]


@pytest.mark.quick
def test_the_tree_is_exact_after_a_million_updates_over_twelve_orders():
    tree = Priorities(5000, alpha=1)
    tree.add(0, 4321)
    for _ in range(1000):
        tree.update(np.random.randint(0, 4321, 1000), 10 ** np.random.uniform(-6, 6, 1000), eps=1e-30)
    assert tree.total == pytest.approx(tree.values.sum(), rel=1e-14)
    # A tree that added up differences would now be left with the rounding errors of the large ones.
    tree.update(np.arange(4321), np.full(4321, 1e-6), eps=1e-30)
    assert tree.total == pytest.approx(4321e-6, rel=1e-14)
    np.testing.assert_array_equal(Priorities.from_state(5000, tree.state(), 1)._tree, tree._tree)
    assert np.bincount(tree.draw(43_210, 1)[0]) == pytest.approx(np.full(4321, 10), abs=1)


@pytest.mark.quick
@given(st.lists(st.floats(0, 1e12), min_size=1, max_size=100), st.integers(0, 600), st.sampled_from([0.0, 1.0, 1.001]))
def test_an_empty_slot_is_never_drawn_whatever_the_rounding(errors, spare, uniform):
    tree = Priorities(len(errors) + spare, alpha=1)
    tree.add(0, len(errors))
    tree.update(np.arange(len(errors)), np.array(errors), eps=1e-6)
    slots, weights = np.empty(7, np.int64), np.empty(7, np.float32)
    tree_kernels._draw(tree._tree, tree._first_leaf, np.full(7, uniform), 1, slots, weights)
    assert 0 <= slots.min() <= slots.max() < len(errors)
    assert weights.max() == 1


@pytest.mark.quick
@pytest.mark.parametrize(
    ("indices", "errors", "kind"),
    [
        ([0, 1], [5, np.nan], NonFiniteError),
        ([0, 1], [5, -np.inf], NonFiniteError),
        ([0, 3], [5, 5], IndexError),
        ([0, -1], [5, 5], IndexError),
        ([0, 1], [5], ValueError),
        ([0.5], [5], TypeError),
    ],
)
def test_a_bad_update_is_refused_whole(indices, errors, kind):
    buffer = filled(3, 9)
    before = pickle.dumps(buffer)
    with pytest.raises(kind):
        buffer.update_priorities(indices, errors)
    assert pickle.dumps(buffer) == before
    assert buffer._priorities.total == 3


@pytest.mark.quick
def test_an_empty_buffer_cannot_be_sampled():
    buffer = filled(3)
    buffer.reset()
    with pytest.raises(ValueError, match="Cannot sample"):
        buffer.sample(1)


@pytest.mark.quick
def test_stock_algorithms_are_warned():
    options = {"cls": DQN, "replay_buffer_class": ExtReplayBuffer}
    DOUBLE_DQN.make(**options, replay_buffer_kwargs={"n_steps": 3}).learn(20)
    with pytest.warns(UserWarning, match="never calls update_priorities") as caught:
        DOUBLE_DQN.make(**options, replay_buffer_kwargs={"prioritized": True}).learn(20)
    assert len(caught) == 1


def test_a_stock_algorithm_keeps_its_gamma_on_a_one_step_buffer():
    ours, theirs = (
        weights(DOUBLE_DQN.make(cls=DQN, gamma=0.5, replay_buffer_class=buffer_class).learn(30))
        for buffer_class in (ExtReplayBuffer, ReplayBuffer)
    )
    assert distance(ours, theirs) == 0


def test_a_stock_algorithm_is_warned_of_a_buffer_that_one_of_ours_has_used():
    stock = DOUBLE_DQN.make(cls=DQN)
    stock.replay_buffer = DOUBLE_DQN.make(prioritized_replay=True).learn(20).replay_buffer
    with pytest.warns(UserWarning, match="never calls update_priorities"):
        stock.learn(11)


@pytest.mark.quick
def test_a_loop_that_never_updates_is_warned_but_a_callback_that_samples_is_not():
    model = DOUBLE_DQN.make(prioritized_replay=True)
    model.learn(12, Calling(lambda self: self.num_timesteps < 2 or model.replay_buffer.sample(1)))
    buffer = filled(2, 5)
    buffer.sample(1)
    buffer.add(*np.zeros((5, 1)), [{}])
    with pytest.warns(UserWarning, match="never calls update_priorities"):
        buffer.sample(1)


@pytest.mark.quick
def test_priorities_are_the_mean_error_before_weights_and_huber(backend):
    options = {"prioritized_replay": True, "prioritized_replay_alpha": 0.5, "prioritized_replay_eps": 1}
    env = Steady(spaces.Box(-1, 1), 10.0, 1, terminates=True)
    model = HUBER_TD3.make(env, backend=backend, huber_delta=0.1, learning_rate=0, **options)
    for network, value in zip(model.critic.q_networks, (4.0, 20.0), strict=True):
        set_output(linear_layers(network)[-1], [value])
    model.learn(10).replay_buffer.update_priorities([0], [15])
    model.train(20)
    assert model.replay_buffer._priorities.values.tolist() == [3] * 10


def test_a_custom_buffer_gets_its_errors_as_an_array_on_either_backend(backend):
    class Recording(ExtReplayBuffer):
        def update_priorities(self, indices, errors):
            self.given = type(errors), errors.shape

    model = DOUBLE_DQN.make(backend=backend, replay_buffer_class=Recording, prioritized_replay=True)
    assert model.learn(11).replay_buffer.given == (np.ndarray, (8,))


@pytest.mark.parametrize("subject", OFF_POLICY, ids=str)
class TestEveryClass:
    def test_weights_reach_every_critic_loss(self, subject, backend):
        class Weighted(ExtReplayBuffer):
            def sample(self, batch_size, env=None):
                samples = super().sample(batch_size, env)
                return samples._replace(weights=samples.weights * 0)

        model = subject.make(backend=backend, replay_buffer_class=Weighted, prioritized_replay=True)
        before = weights(model)
        after = weights(model.learn(20))
        critics = [name for name in before if not name.startswith("actor")]
        assert distance({name: after[name] for name in critics}, before) < 1e-6
        assert len(set(model.replay_buffer._priorities.values)) > 5

    def test_beta_anneals_to_one(self, subject):
        model = subject.make(prioritized_replay=True, prioritized_replay_beta0=0.2)
        assert model.replay_buffer.beta == pytest.approx(0.2)
        assert logs(model.learn(20, log_interval=None))["train/prioritized_replay_beta"] == 1

    def test_a_subclass_of_our_buffer_trains_as_ours(self, subject):
        options = {"prioritized_replay": True, "n_steps": 2}
        mine = subject.make(several(subject.env), replay_buffer_class=type("Mine", (ExtReplayBuffer,), {}), **options)
        assert_agree(weights(mine.learn(45)), weights(subject.make(several(subject.env), **options).learn(45)))


@pytest.mark.quick
def test_saved_priorities_follow_a_new_alpha_and_outlast_a_uniform_model():
    model = RAINBOW.make(prioritized_replay_alpha=0.5).learn(30)
    model.save_replay_buffer("replay")
    uniform = RAINBOW.make(prioritized_replay=False)
    uniform.load_replay_buffer("replay")
    uniform.learn(20).save_replay_buffer("replay")
    squared = RAINBOW.make(prioritized_replay_alpha=1)
    squared.load_replay_buffer("replay")
    assert squared.replay_buffer._priorities.values[:30] == pytest.approx(model.replay_buffer._priorities.values**2)


@pytest.mark.quick
@pytest.mark.parametrize("options", [{}, {"n_steps": 2}, {"replay_buffer_class": HerReplayBuffer, "buffer_size": 13}])
def test_a_stock_buffer_gains_priorities(options):
    def env():
        return BitFlippingEnv(4, max_steps=4) if "buffer_size" in options else DOUBLE_DQN.env()

    stock = DOUBLE_DQN.make(env(), cls=DQN, **options).learn(30)
    stock.save_replay_buffer("replay")
    model = DOUBLE_DQN.make(env(), prioritized_replay=True, **options)
    model.load_replay_buffer("replay")
    np.testing.assert_array_equal(model.replay_buffer.actions, stock.replay_buffer.actions)
    assert model.replay_buffer._priorities.total == stock.replay_buffer.size()
    assert (model.replay_buffer._hindsight is not None) == ("buffer_size" in options)
    assert len(set(model.learn(20).replay_buffer._priorities.values)) > 3


@pytest.mark.quick
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimize_memory_usage": True}, "optimize_memory_usage=True cannot be combined"),
        ({"replay_buffer_class": type("Mine", (ReplayBuffer,), {})}, "cannot work with this Mine"),
        ({"replay_buffer_class": HerReplayBuffer}, "Hindsight needs Dict observations"),
        ({"replay_buffer_kwargs": {"alpha": 0.1}}, "Give the model prioritized_replay_alpha"),
        ({"v_min": 3, "v_max": 3}, "v_min must be below v_max"),
        ({"policy_kwargs": {"dueling": False}}, "dueling is set by the options of Rainbow"),
    ],
)
def test_what_cannot_work_is_refused_up_front(options, message):
    with pytest.raises(ValueError, match=message):
        RAINBOW.make(**options)


def cliffwalk_updates(prioritized, seed, n=8):
    """Blind Cliffwalk (Schaul et al., 2016): updates until a table of Q is right, from all 2^n action sequences."""
    np.random.seed(seed)
    gamma, steps = 1 - 1 / n, []
    for sequence in range(2**n):
        for state in range(n):
            right = (sequence >> state) % 2 == state % 2
            steps.append(
                (
                    state,
                    min(state + 1, n - 1),
                    (sequence >> state) % 2,
                    right and state == n - 1,
                    not right or state == n - 1,
                )
            )
            if not right:
                break
    buffer = ExtReplayBuffer(
        len(steps), spaces.Discrete(n), spaces.Discrete(2), prioritized=prioritized, alpha=1, beta=0
    )
    for step in steps:
        buffer.add(*np.array(step)[:, None], [{}])
    truth, table = np.zeros((n, 2)), 0.1 * np.random.randn(n, 2)
    truth[range(n), np.arange(n) % 2] = gamma ** np.arange(n)[::-1]
    updates = 0
    while np.mean((table - truth) ** 2) > 1e-3:
        samples = buffer.sample(1)
        state, action, next_state, done, reward = (field.item() for field in samples[:5])
        error = reward + gamma * (1 - done) * table[next_state].max() - table[state, action]
        table[state, action] += error / 4
        buffer.update_priorities(samples.indices, [error])
        updates += 1
    return updates


def test_priorities_need_fewer_updates_on_blind_cliffwalk():
    prioritized, uniform = ([cliffwalk_updates(flag, seed) for seed in range(5)] for flag in (True, False))
    assert max(prioritized) < min(uniform)
