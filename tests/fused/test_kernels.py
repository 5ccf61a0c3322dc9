"""Every kernel against torch and autograd, over drawn shapes and values."""

import copy
import itertools
import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import assume, given
from hypothesis import strategies as st
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from stable_baselines3.sac.policies import SACPolicy
from torch import distributions, nn

from sb3_ext import NonFiniteError
from sb3_ext._jit import compile_kernels
from sb3_ext.functional import categorical, policy_gradient, soft_values
from sb3_ext.functional import critics as torch_critics
from sb3_ext.fused.algorithms import categorical_dqn, discrete_sac, ppo
from sb3_ext.fused.algorithms.dqn_base import QStreams
from sb3_ext.fused.algorithms.sac_base import SquashedActor
from sb3_ext.fused.guards.watch import Watch
from sb3_ext.fused.kernels import advantages
from sb3_ext.fused.nn import critics
from sb3_ext.fused.nn.distributions import Bernoulli, Categorical, Gaussian
from sb3_ext.fused.nn.network import Network, PolyakUpdate, Trained, parameters_of
from sb3_ext.fused.nn.optimizer import Optimizer
from sb3_ext.policies import ExtDQNPolicy
from sb3_ext.policies.noisy import set_noise

seeds = st.integers(0, 2**31 - 1)
rows = st.integers(1, 40)
clips = st.floats(0.01, 2)


@pytest.fixture(autouse=True, scope="module")
def _compiled():
    compile_kernels()


def random(*shape, scale=1.0):
    return (scale * torch.randn(shape)).requires_grad_()


def array(tensor):
    return tensor.detach().numpy().copy()


def assert_close(ours, theirs, atol=2e-6):
    theirs = array(theirs) if isinstance(theirs, torch.Tensor) else theirs
    np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=atol)


@st.composite
def mlps(draw):
    torch.manual_seed(draw(seeds))
    widths = draw(st.lists(st.integers(1, 70), min_size=2, max_size=6))
    layers = []
    for n_in, n_out in itertools.pairwise(widths):
        layers += [nn.Linear(n_in, n_out), *(kind() for kind in draw(st.sampled_from([[], [nn.ReLU], [nn.Tanh]])))]
    return nn.Sequential(*layers)


def fuse(mlp):
    return Network([mlp], mlp[0].in_features, None, Watch())


@given(mlps(), rows)
def test_forward_and_backward(mlp, count):
    inputs, network = random(count, mlp[0].in_features), fuse(mlp)
    outputs = mlp(inputs)
    slopes = torch.randn_like(outputs)
    outputs.backward(slopes)

    assert_close(network.forward(array(inputs)), outputs)
    assert_close(network(2 * array(inputs)), mlp(2 * inputs))  # Must leave the recorded pass alone.
    assert_close(network.backward(array(slopes), to_weights=False, to_inputs=True), inputs.grad)
    assert not any(gradient.any() for _, gradient in network.parameters)
    network.backward(array(slopes))
    for weight, gradient in network.parameters:
        assert_close(gradient, weight.grad, atol=2e-5)


def through(activation, values):
    layer = nn.Linear(1, 1)
    nn.init.ones_(layer.weight), nn.init.zeros_(layer.bias)
    return fuse(nn.Sequential(layer, activation))(np.float32(values)[:, None]).ravel()


def test_tanh_holds_float32_accuracy():
    values = np.float32([*np.linspace(-12, 12, 400_001), *np.geomspace(1e-30, 1e30, 999), np.inf, -np.inf])
    found, exact = through(nn.Tanh(), values), np.tanh(values.astype(np.float64))
    assert np.all(abs(found - exact) <= 4 * np.finfo(np.float32).eps * abs(exact))
    assert abs(found).max() <= 1


@pytest.mark.parametrize("activation", [nn.Tanh, nn.ReLU])
def test_nan_passes_through(activation):
    assert np.isnan(through(activation(), [0, np.nan] * 50)).tolist() == [False, True] * 50


def test_wrong_shapes_and_types_never_reach_a_kernel():
    network = fuse(nn.Sequential(nn.Linear(3, 2)))
    for shape in [(5, 4), (5, 2), (0, 3), (3,)]:
        with pytest.raises(ValueError, match=r"expected|not enough"):
            network(np.zeros(shape, np.float32))
    for inputs in [np.zeros((5, 3)), np.zeros((5, 6), np.float32)[:, ::2]]:
        with pytest.raises(TypeError, match="No matching definition"):
            network(inputs)
    network.forward(np.zeros((5, 3), np.float32))
    with pytest.raises(ValueError, match=r"gradient of the shape \(5, 2\)"):
        network.backward(np.zeros((4, 2), np.float32))
    for distribution in (Categorical([2]), Bernoulli(2)):
        with pytest.raises(ValueError, match="do not go with"):
            distribution.evaluate(np.zeros((5, 2), np.float32), np.zeros((5, 3), np.float32))
    for action in (-1, 2, np.nan):
        with pytest.raises(ValueError, match="outside the action space"):
            Categorical([2]).evaluate(np.zeros((1, 2), np.float32), np.float32([[action]]))


shared = {"lr": st.floats(1e-4, 0.1), "eps": st.floats(1e-6, 1e-2), "weight_decay": st.sampled_from([0, 0.1])}
adam_settings = st.fixed_dictionaries({**shared, "betas": st.tuples(st.floats(0, 0.99), st.floats(0.5, 0.999))})
rms_settings = st.fixed_dictionaries(
    {**shared, "alpha": st.floats(0.6, 0.999), "momentum": st.sampled_from([0, 0.9]), "centered": st.booleans()}
)


@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.AdamW, torch.optim.RMSprop, RMSpropTFLike])
@given(data=st.data(), mlp=mlps(), max_norm=st.sampled_from([0.5, 1e3, math.inf]))
def test_optimizers_and_clipping(kind, data, mlp, max_norm):
    settings = [data.draw(adam_settings if issubclass(kind, torch.optim.Adam) else rms_settings) for _ in range(2)]
    ours, theirs = list(mlp.parameters()), list(copy.deepcopy(mlp).parameters())
    optimizers = [kind([{"params": each[half::2], **settings[half]} for half in (0, 1)]) for each in (ours, theirs)]
    trained = [Trained.of(weight) for weight in ours]
    fused = Optimizer(optimizers[0], trained, Watch())
    for _ in range(4):
        for (_, gradient), weight in zip(trained, theirs, strict=True):
            weight.grad = gradient.normal_().clone()
        fused.step("the loss", max_norm)
        nn.utils.clip_grad_norm_(theirs, max_norm)
        optimizers[1].step()
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-3 * max(each["lr"] for each in settings) + 1e-6)
    torch.testing.assert_close([each.grad for each in ours], [each.grad for each in theirs])
    torch.testing.assert_close(*(each.state_dict()["state"] for each in optimizers), rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.RMSprop])
def test_moments_of_dead_units_never_become_denormal(kind):
    trained = Trained.of(nn.Parameter(torch.ones(20)))
    optimizer = kind([trained.weight], **({"betas": (0.5, 0.5)} if kind is torch.optim.Adam else {"alpha": 0.5}))
    fused = Optimizer(optimizer, [trained], Watch())
    trained.gradient.fill_(1)
    for _ in range(200):
        fused.step("the loss")
        trained.gradient.zero_()
        for moment in optimizer.state[trained.weight].values():
            assert ((moment == 0) | (moment.abs() >= torch.finfo(torch.float32).tiny)).all()


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_bad_gradient_does_not_reach_the_weights(bad):
    trained = Trained.of(nn.Parameter(torch.ones(100)))
    trained.gradient[57] = bad
    with pytest.raises(NonFiniteError, match="the gradient of the loss"):
        Optimizer(torch.optim.Adam([trained.weight]), [trained], Watch()).step("the loss", 0.5)
    assert (trained.weight == 1).all()


@given(mlps(), st.floats(0, 1))
def test_polyak(source, tau):
    target = copy.deepcopy(source)
    for weight in target.parameters():
        nn.init.normal_(weight)
    expected = [torch.lerp(old, new, tau) for old, new in zip(target.parameters(), source.parameters(), strict=True)]
    PolyakUpdate([fuse(source)], [fuse(target)])(tau)
    torch.testing.assert_close(list(target.parameters()), expected)


@pytest.mark.parametrize("family", ["gaussian", "categorical", "bernoulli"])
@given(seeds, rows, st.lists(st.integers(1, 5), min_size=1, max_size=3), st.floats(-1, 1))
def test_distributions(family, seed, count, sizes, entropy_slope):
    torch.manual_seed(seed)
    outputs, log_std = random(count, sum(sizes), scale=2), random(sum(sizes), scale=0.5)
    if family == "gaussian":
        ours, parts = Gaussian(log_std, sum(sizes), Watch()), [distributions.Normal(outputs, log_std.exp())]
    elif family == "bernoulli":
        ours, parts = Bernoulli(sum(sizes)), [distributions.Bernoulli(logits=outputs)]
    else:
        ours, parts = Categorical(sizes), [distributions.Categorical(logits=part) for part in outputs.split(sizes, 1)]

    def joined(columns):
        return torch.cat([column.reshape(count, -1).float() for column in columns], dim=1)

    torch.manual_seed(seed)
    samples = [part.sample() for part in parts]
    torch.manual_seed(seed)
    actions = ours.sample(array(outputs))
    assert_close(actions, joined(samples))
    assert_close(ours.mode(array(outputs)), joined(part.mode for part in parts))

    log_probs = joined(part.log_prob(sample) for part, sample in zip(parts, samples, strict=True)).sum(1)
    entropies, slopes = joined(part.entropy() for part in parts).sum(1), torch.randn(count)
    (slopes @ log_probs + entropy_slope * entropies.sum()).backward()
    assert_close(ours.evaluate(array(outputs), actions), torch.stack([log_probs, entropies]), atol=2e-5)
    assert_close(ours.backward(array(outputs), actions, array(slopes), entropy_slope), outputs.grad, atol=2e-5)
    for weight, gradient in ours.parameters:
        assert_close(gradient, weight.grad, atol=1e-4)


@given(seeds, rows, clips, st.none() | st.floats(1.01, 5))
def test_surrogate(seed, count, clip, dual_clip):
    torch.manual_seed(seed)
    log_probs, old, advantage = random(count), random(count), random(count)
    loss = -policy_gradient.dual_clip_objective((log_probs - old).exp(), advantage, clip, dual_clip).mean()
    loss.backward()
    slopes = np.empty(count, np.float32)
    found = ppo.surrogate_loss(*map(array, (log_probs, old, advantage)), clip, dual_clip or math.inf, slopes)
    assert_close(found[0], loss)
    assert_close(slopes, log_probs.grad)


@given(seeds, rows, st.none() | clips, st.booleans())
def test_value_loss(seed, count, clip, pessimistic):
    torch.manual_seed(seed)
    values, old, targets = random(count), random(count), random(count)
    loss = policy_gradient.value_error(values, old, targets, policy_gradient.Clips(0, None, clip, pessimistic)).mean()
    loss.backward()
    slopes = np.empty(count, np.float32)
    assert_close(ppo.value_loss(*map(array, (values, old, targets)), clip or math.inf, pessimistic, slopes), loss)
    assert_close(slopes, values.grad)


@given(seeds, rows)
def test_standardize(seed, count):
    torch.manual_seed(seed)
    ours = array(theirs := random(count, scale=50))
    advantages.standardize(ours)
    assert_close(ours, policy_gradient.standardize(theirs), atol=1e-4)


@given(seeds, rows, st.integers(1, 4), st.floats(0, 1), st.floats(0, 1))
def test_generalized_advantages(seed, steps, n_envs, gamma, gae_lambda):
    generator = np.random.default_rng(seed)
    rewards, values = generator.normal(size=(2, steps + 1, n_envs)).astype(np.float32)
    starts = generator.random((steps + 1, n_envs)) < 0.2
    found = np.empty((steps, n_envs), np.float32)
    stored = rewards[:-1], values[:-1], np.float32(starts[:-1])
    advantages.generalized_advantages(*stored, values[-1], starts[-1], gamma, gae_lambda, found)
    errors = rewards[:-1] + gamma * values[1:] * ~starts[1:] - values[:-1]
    for step in range(steps):
        reach = np.cumprod([np.ones(n_envs), *(gamma * gae_lambda * ~starts[step + 1 : -1])], axis=0)
        assert_close(found[step], (reach * errors[step:]).sum(axis=0), atol=1e-5)


@given(seeds, rows, st.integers(1, 4), st.none() | clips)
def test_critic_loss(seed, count, width, delta):
    torch.manual_seed(seed)
    outputs, targets, columns = random(count, width), random(count), torch.randint(width, (count,))
    weights, errors = torch.rand(count) if seed % 2 else None, outputs[range(count), columns] - targets
    loss = torch_critics.critic_loss(errors[None], weights, delta, squared_scale=0.5)
    loss.backward()
    gradient, sizes = np.empty((count, width), np.float32), np.zeros(count)
    arrays = map(array, (outputs, columns[:, None].float(), targets, torch.empty(0) if weights is None else weights))
    assert_close(critics.regression_loss(*arrays, delta or math.inf, 1, gradient, sizes, 1), loss)
    assert_close(gradient, outputs.grad)
    assert_close(sizes, errors.abs())


@given(seeds, rows, st.integers(2, 60))
def test_projection(seed, count, atoms):
    torch.manual_seed(seed)
    support, logits = torch.linspace(-3, 4, atoms), random(count, atoms, scale=3)
    given = random(count, scale=2), torch.rand(count).round(decimals=1), logits.softmax(1), support
    expected, clipped = categorical.project(*given)
    targets = np.zeros((count, atoms), np.float32)
    assert_close(categorical_dqn.project(*map(array, given), targets), clipped.mean(), atol=1e-4)
    assert_close(targets, expected, atol=2e-5)
    assert_close(
        targets @ array(support),
        (given[2] * (given[0][:, None] + given[1][:, None] * support).clamp(-3, 4)).sum(1),
        atol=1e-5,
    )
    assert_close(categorical_dqn.softmax(array(logits)), given[2])


@given(seeds, rows, st.integers(1, 4), st.lists(st.integers(1, 9), max_size=2), st.sampled_from([-1.0, 2.0]))
def test_squashed_actor(seed, count, width, hidden, spread):
    torch.manual_seed(seed)
    space = spaces.Box(-1, 1, (width,))
    actor = SACPolicy(space, space, lambda _: 0.0, net_arch=hidden).actor
    nn.init.constant_(actor.log_std.bias, spread)
    inputs, slopes, ours = random(count, width), torch.randn(count, width), SquashedActor(actor, width, width, Watch())
    torch.manual_seed(seed)
    actions, log_probs = actor.action_log_prob(inputs)
    ((slopes * actions).sum() + 0.3 * log_probs.sum()).backward()
    torch.manual_seed(seed)
    found = ours.sample(array(inputs), for_gradient=True)
    assert_close(found[0], actions, atol=1e-5)
    # Where tanh saturates, float32 keeps no digit of 1 - tanh², on either backend.
    steep = (actions.abs() < 0.999).all(dim=1).numpy()
    assert_close(found[1][steep], array(log_probs)[steep], atol=1e-3)
    if steep.all():
        ours.backward(array(slopes), 0.3)
        for weight, gradient in ours.parameters:
            assert_close(gradient, weight.grad, atol=2e-3)


@given(seeds, rows, st.booleans(), st.booleans(), st.sampled_from([None, (-1.0, 1.0, 5)]))
def test_dueling_and_noisy_streams(seed, count, dueling, noisy, support):
    assume(dueling or noisy or support)
    torch.manual_seed(seed)
    heads = {"dueling": dueling, "noisy": noisy, "support": support}
    network = ExtDQNPolicy(spaces.Box(-1, 1, (3,)), spaces.Discrete(4), lambda _: 0.0, net_arch=[7], **heads).q_net
    inputs, ours = random(count, 3), QStreams(network, 3, 4, Watch())
    for on in (False, True):
        torch.manual_seed(seed)
        set_noise(network, on)
        torch.manual_seed(seed)
        ours.set_noise(on)
        outputs = network.atoms(inputs).flatten(1)
        assert_close(ours.forward(array(inputs)), outputs)
    outputs.backward(slopes := torch.randn_like(outputs))
    ours.backward(array(slopes))
    assert len(parameters_of(ours.networks)) == len(list(network.parameters()))
    for weight, gradient in parameters_of(ours.networks):
        assert_close(gradient, weight.grad, atol=2e-5)


@given(seeds, rows, st.integers(1, 6), st.floats(0, 3))
def test_soft_values(seed, count, width, temperature):
    assume(width > 1)
    torch.manual_seed(seed)
    logits, q_values = random(count, width, scale=3), random(count, width)
    expected = soft_values.soft_value(logits, q_values, temperature)
    (-expected.mean()).backward()
    values, gradient, entropy = discrete_sac.soft_values(array(logits), array(q_values), temperature)
    assert_close(values, expected)
    assert_close(gradient, logits.grad)
    assert_close(entropy, soft_values.entropy(logits).mean())


class TestWorkedValues:
    def test_dual_clip(self):
        slopes = np.empty(1, np.float32)
        for ratio, advantage, objective, slope in [(1, 1, 1, 1), (10, 1, 1.2, 0), (2, -1, -2, -2), (10, -1, -3, 0)]:
            loss, *_ = ppo.surrogate_loss(*np.float32([[math.log(ratio)], [0], [advantage]]), 0.2, 3, slopes)
            assert (-loss, -slopes[0]) == pytest.approx((objective, slope))

    @pytest.mark.parametrize(("pessimistic", "loss", "gradient"), [(True, 2.25, 3), (False, 1.44, 0)])
    def test_value_clip(self, pessimistic, loss, gradient):
        slopes = np.empty(1, np.float32)
        found = ppo.value_loss(*np.float32([[0.5], [0], [-1]]), 0.2, pessimistic, slopes)
        assert (found, slopes[0]) == pytest.approx((loss, gradient))

    @pytest.mark.parametrize(
        ("delta", "error", "loss"), [(1, 1, 0.5), (1, 10, 9.5), (1, -1, 0.5), (1, -2, 1.5), (0.1, 0.2, 0.015)]
    )
    def test_huber(self, delta, error, loss):
        assert self.regression([error], [], delta)[0] == pytest.approx(loss)

    def regression(self, errors, weights, delta):
        outputs, sizes = np.float32(errors)[:, None].copy(), np.zeros(len(errors))
        given = outputs, np.zeros_like(outputs), np.zeros(len(errors), np.float32), np.float32(weights)
        return critics.regression_loss(*given, delta, 1, np.empty_like(outputs), sizes, 1), sizes.tolist()

    def test_importance_weights(self):
        assert self.regression([1.5, 3.5], [1, 0.25], 1) == (0.875, [1.5, 3.5])

    @pytest.mark.parametrize(("reward", "expected"), [(0, [0, 1, 0]), (5, [0, 0, 1])])
    def test_projection(self, reward, expected):
        targets = np.zeros((1, 3), np.float32)
        categorical_dqn.project(
            *np.float32([[reward], [0]]), np.float32([[0.2, 0.3, 0.5]]), np.float32([-1, 0, 1]), targets
        )
        assert targets[0] == pytest.approx(expected)

    def test_impossible_actions(self):
        _, gradient, entropy = discrete_sac.soft_values(
            np.float32([[0, -np.inf, -np.inf]]), np.float32([[1, 2, 3]]), 0.5
        )
        assert entropy == 0
        assert np.isfinite(gradient).all()
