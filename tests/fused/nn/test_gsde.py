"""Fused gSDE against SB3's distribution and autograd."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from stable_baselines3.common.distributions import StateDependentNoiseDistribution

from sb3_ext import NonFiniteError
from sb3_ext.fused.graph.capture import Graph
from sb3_ext.fused.guards.watch import Watch
from sb3_ext.fused.nn.gsde import StateDependentNoise
from sb3_ext.fused.nn.operations import NO_MATRIX
from tests.support.algorithms import DUAL_CLIP, HUBER_SAC, Calling
from tests.support.envs import TORQUE, VECTOR, several
from tests.support.kernels import array, assert_close, randn, seeds

options = st.fixed_dictionaries(
    dict.fromkeys(["full_std", "use_expln", "squash_output", "learn_features"], st.booleans())
)


@pytest.mark.quick
@given(seeds, st.integers(1, 5), st.integers(1, 40), st.integers(1, 3), options, st.booleans())
def test_samples_log_probabilities_and_gradients(seed, count, n_features, width, options, through_sample):
    torch.manual_seed(seed)
    theirs = StateDependentNoiseDistribution(width, **options)
    log_std = theirs.proba_distribution_net(n_features)[1]
    log_std.data.normal_(-0.3, 0.5)
    ours = StateDependentNoise(stock := copy.copy(theirs), log_std, n_features, width, Watch())
    means, latent = randn(count, width, scale=0.5), randn(count, n_features, scale=0.5 / n_features**0.5)
    for reset in (lambda n_envs: theirs.sample_weights(log_std, n_envs), ours.reset_noise):
        torch.manual_seed(seed)
        reset(1 if through_sample else count)
    assert_close(stock.exploration_matrices, theirs.exploration_matrices)

    actions = theirs.proba_distribution(means, log_std, latent).sample()
    assume(actions.abs().max() < 0.99 or not options["squash_output"])
    log_probs = theirs.log_prob(actions if through_sample else actions.detach())
    entropies = -log_probs if options["squash_output"] else theirs.entropy()
    grads, action_grads = torch.randn(count), torch.randn(count, width)
    (grads @ log_probs + 0.3 * entropies.sum() + through_sample * (action_grads * actions).sum()).backward()

    graph, given = Graph(), (array(means), array(latent))
    found = ours.sample(graph, *given)
    evaluation = ours.evaluate(graph, *given, found)
    mean_grads, latent_grads = evaluation.backward(
        array(grads), 0.3, array(action_grads) if through_sample else NO_MATRIX
    )
    graph.run()
    assert_close(found, actions, atol=1e-5)
    assert_close(ours.mode(array(means)), theirs.mode())
    assert_close(evaluation[:2], torch.stack([log_probs, entropies]), atol=2e-4)
    assert (latent_grads is None) == (latent.grad is None)
    for ours_grad, tensor in ((mean_grads, means), (latent_grads, latent), (ours.parameters[0].gradient, log_std)):
        if ours_grad is not None:
            assert_close(ours_grad, tensor.grad, atol=3e-4 * (1 + tensor.grad.abs().max().item()))


@pytest.mark.quick
@pytest.mark.parametrize("subject", [DUAL_CLIP, HUBER_SAC], ids=str)
def test_predict_uses_the_matrices_that_torch_would(subject):
    model = subject.make(several(lambda: subject.env(action_space=TORQUE), 3), use_sde=True, backend="fused").learn(30)
    actor = getattr(model, "actor", model.policy)
    for change in (lambda: None, lambda: actor.reset_noise(3), lambda: actor.action_dist.exploration_mat.data.mul_(9)):
        change()
        for count in (3, 2, 1):
            observations = np.array([VECTOR.sample() for _ in range(count)])
            np.testing.assert_allclose(model.predict(observations)[0], model.policy.predict(observations)[0], atol=1e-5)


@pytest.mark.quick
@pytest.mark.parametrize(("frequency", "draws"), [(-1, 1), (4, 4), (1, 16)])
def test_sde_sample_freq(frequency, draws):
    model = DUAL_CLIP.make(DUAL_CLIP.env(action_space=TORQUE), use_sde=True, sde_sample_freq=frequency, backend="fused")
    seen = []
    model.learn(16, Calling(lambda self: seen.append(self.model.policy.action_dist.exploration_mat)))
    assert len({matrix.sum().item() for matrix in seen}) == draws


@pytest.mark.quick
def test_switching_gsde_off_on_the_model_alone_moves_sac_to_torch():
    model = HUBER_SAC.make(use_sde=True).learn(12)
    model.use_sde = False
    assert model.backend_reason == "model.use_sde differs from that of its actor"


@pytest.mark.quick
def test_a_nan_in_log_std_stops_training(backend):
    model = DUAL_CLIP.make(DUAL_CLIP.env(action_space=TORQUE), use_sde=True, backend=backend)
    model.policy.log_std.data[0] = np.nan
    with pytest.raises(NonFiniteError, match="not a valid distribution"):
        model.learn(1)
