"""``layer_norm=True``."""

import pytest
from torch import nn

from tests.support.algorithms import DUAL_CLIP, EVERY_CLASS, HUBER_SAC, HUBER_TD3, linear_layers
from tests.support.envs import IMAGE, Noise
from tests.support.kernels import Layered

pytestmark = pytest.mark.quick


def layer_norms(module):
    return [each for each in module.modules() if isinstance(each, nn.LayerNorm)]


def kinds(layers):
    return [type(each).__name__ for each in layers]


@pytest.mark.parametrize("subject", EVERY_CLASS, ids=str)
def test_each_hidden_layer_gets_one_that_is_trained(subject):
    options = {"learning_rate": 0.01, "policy_kwargs": {"net_arch": [13, 11], "activation_fn": nn.Tanh}}
    model = subject.make(layer_norm=True, **options).learn(32)
    assert model.active_backend == ("fused" if subject.has_engine else "torch")
    hidden = [each.out_features for each in linear_layers(model.policy) if each.out_features in (13, 11)]
    assert [len(each.weight) for each in layer_norms(model.policy)] == hidden
    for layers in (each for each in model.policy.modules() if isinstance(each, nn.Sequential) and layer_norms(each)):
        assert kinds(layers)[1:3] == kinds(layers)[4:6] == ["LayerNorm", "Tanh"]
    assert all((each.weight != 1).any() and each.bias.any() for each in layer_norms(model.policy))


def test_an_output_that_is_squashed_or_clipped_gets_none():
    actor = HUBER_TD3.make(layer_norm=True, policy_kwargs={"net_arch": [4], "activation_fn": nn.Tanh}).actor
    assert kinds(actor.mu) == ["Linear", "LayerNorm", "Tanh", "Linear", "Tanh"]
    assert kinds(HUBER_SAC.make(layer_norm=True, use_sde=True).actor.mu) == ["Linear", "Hardtanh"]


def test_sb3s_cnn_gets_one_and_a_users_extractor_none():
    policy = DUAL_CLIP.make(Noise(IMAGE), policy="CnnPolicy", layer_norm=True).policy
    assert kinds(policy.features_extractor.linear) == ["Linear", "LayerNorm", "ReLU"]
    assert [*map(id, policy.optimizer.param_groups[0]["params"])] == [*map(id, policy.parameters())]
    ours, plain = (DUAL_CLIP.make(layer_norm=on, policy_kwargs={"features_extractor_class": Layered}) for on in (1, 0))
    assert str(ours.policy.features_extractor) == str(plain.policy.features_extractor)


def test_a_policy_with_no_hidden_layer_is_warned_of():
    with pytest.warns(UserWarning, match="layer_norm=True has no effect"):
        DUAL_CLIP.make(layer_norm=True, policy_kwargs={"net_arch": []})
