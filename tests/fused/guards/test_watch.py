"""When a user changes a model that is in use, the fused backend follows the change or training moves to torch."""

import copy
import functools

import gymnasium
import pytest
import torch
from torch import nn

from tests.support.algorithms import (
    ACTOR_CRITICS,
    DOUBLE_DQN,
    DUAL_CLIP,
    HUBER_DDPG,
    HUBER_SAC,
    HUBER_TD3,
    OFF_POLICY,
    RAINBOW,
    SUBJECTS,
    VALUE_CLIP,
    Calling,
    acting_module,
    assert_agree,
    distance,
    first_layer,
    learned_state,
    weights,
    without,
)
from tests.support.envs import VECTOR


def replace_optimizer(kind, **settings):
    def replace(model):
        held = acting_module(model).optimizer.param_groups[0]["params"]
        acting_module(model).optimizer = kind(held, lr=0.1, **settings)

    return replace


def replace_activation(layer):
    def change(model):
        stack = next(module for module in acting_module(model).modules() if isinstance(module, nn.Sequential))
        stack[1] = copy.deepcopy(layer)

    return change


def patch_forward(model):
    layer = first_layer(model)
    layer.forward = functools.wraps(layer.forward)(lambda inputs: -type(layer).forward(layer, inputs))


def rebind_storage(model):
    vector = nn.utils.parameters_to_vector(model.policy.parameters())
    model.policy.load_from_vector(0.5 * vector.detach().numpy())


def set_parameters(model):
    parameters = copy.deepcopy(model.get_parameters())
    parameters["policy"] = {name: 0.5 * tensor for name, tensor in parameters["policy"].items()}
    model.set_parameters(parameters)


def replace_group(model):
    groups = acting_module(model).optimizer.param_groups
    groups[0] = {**groups[0], "weight_decay": 5.0}


def scale_step(optimizer, *_):
    optimizer.param_groups[0]["lr"] = 0.02


OBSTACLES = {
    "frozen": lambda model: first_layer(model).weight.requires_grad_(False),
    "a layer has a hook": lambda model: first_layer(model).register_forward_hook(lambda _, __, out: -out),
    "frozen, or has a hook": lambda model: first_layer(model).weight.register_hook(lambda gradient: -gradient),
    "the optimiser has a hook": lambda model: acting_module(model).optimizer.register_step_pre_hook(scale_step),
    "the optimiser is a SGD": replace_optimizer(torch.optim.SGD),
    "amsgrad": replace_optimizer(torch.optim.Adam, amsgrad=True),
    "maximize": lambda model: acting_module(model).optimizer.param_groups[0].update(maximize=True),
    "Dropout": replace_activation(nn.Dropout(0.5)),
    "BatchNorm1d": replace_activation(nn.BatchNorm1d(16)),
    "Softsign": replace_activation(nn.Softsign()),
    "Linear.forward is overridden": patch_forward,
}


CHANGES = {
    "load_from_vector": rebind_storage,
    "set_parameters": set_parameters,
    "to": lambda model: [model.policy.to(kind) for kind in (torch.float16, torch.float32)],
    "new optimiser": replace_optimizer(torch.optim.RMSprop, eps=1e-3),
    "cleared state": lambda model: acting_module(model).optimizer.state.clear(),
    "weight decay": lambda model: acting_module(model).optimizer.param_groups[0].update(weight_decay=5.0),
    "new group": replace_group,
    "activation": lambda model: replace_activation(nn.Tanh() if hasattr(model, "tau") else nn.ReLU())(model),
    "in place": lambda model: first_layer(model).weight.data.neg_(),
    "gamma": lambda model: setattr(model, "gamma", 0.1),
    "lr_schedule": lambda model: setattr(model, "lr_schedule", lambda _: 0.005),
}


def changed_midway(subject, change, backend):
    model = subject.make(backend=backend, learning_rate=1e-3, policy_kwargs={"optimizer_kwargs": {"eps": 1e-4}})
    return model.learn(48, Calling(lambda self: self.num_timesteps != 21 or change(self.model) is None or True))


_UNCHANGED = {}


def assert_followed(subject, change):
    ours, theirs = (changed_midway(subject, change, backend) for backend in ("auto", "torch"))
    assert_agree(learned_state(ours), learned_state(theirs))
    if str(subject) not in _UNCHANGED:
        _UNCHANGED[str(subject)] = weights(changed_midway(subject, lambda _: None, "auto"))
    effect = distance(_UNCHANGED[str(subject)], weights(ours))
    assert effect > max(2e-5, 20 * distance(weights(ours), weights(theirs)))
    return ours


def shared_among_classes(cases):
    """The classes share the code that notices these. Two meet every case, and the others take every fourth in turn."""
    return [
        (subject, case)
        for row, subject in enumerate(SUBJECTS)
        if subject not in (VALUE_CLIP, HUBER_DDPG)
        for column, case in enumerate(cases)
        if subject in (DUAL_CLIP, HUBER_TD3) or (row + column) % 4 == 0
    ]


@pytest.mark.parametrize(("subject", "reason"), shared_among_classes(OBSTACLES), ids=str)
def test_an_obstacle_that_appears_midway_moves_training_to_torch(subject, reason):
    if reason == "BatchNorm1d":  # It has no counterpart in a target network, so it is only looked at.
        OBSTACLES[reason](model := subject.make())
    else:
        model = assert_followed(subject, OBSTACLES[reason])
    assert model.active_backend == "torch"
    assert reason in model.backend_reason
    model.backend = "fused"
    with pytest.raises(ValueError, match=f"backend='fused' cannot be used: .*{reason}"):
        model.learn(1)


@pytest.mark.parametrize(("subject", "name"), shared_among_classes(CHANGES), ids=str)
def test_a_change_midway_is_followed(subject, name):
    assert assert_followed(subject, CHANGES[name]).active_backend == "fused"


@pytest.mark.parametrize(
    ("subject", "name", "value"),
    [
        *((subject, "tau", 0.5) for subject in without(OFF_POLICY, HUBER_DDPG)),
        *((subject, "huber_delta", 0.01) for subject in [*without(ACTOR_CRITICS, HUBER_DDPG), DOUBLE_DQN]),
        *((subject, "prioritized_replay", subject is not RAINBOW) for subject in without(OFF_POLICY, HUBER_DDPG)),
        *((subject, "n_steps", 4) for subject in without(OFF_POLICY, HUBER_DDPG)),
        (HUBER_TD3, "target_policy_noise", 5.0),
        (HUBER_TD3, "policy_delay", 1),
        (DUAL_CLIP, "ent_coef", 9.0),
        (DUAL_CLIP, "vf_coef", 0.0),
        (DUAL_CLIP, "max_grad_norm", 1e-4),
        (DUAL_CLIP, "dual_clip", 1.00001),
    ],
    ids=str,
)
def test_an_assigned_option_is_followed(subject, name, value):
    assert_followed(subject, lambda model: setattr(model, name, value))


@pytest.mark.parametrize(("name", "value"), [("LOG_STD_MIN", 0), ("LOG_STD_MAX", -3)])
def test_sacs_bounds_on_log_std_are_followed(name, value, monkeypatch):
    HUBER_SAC.make(backend="fused")  # Compiled under the usual bounds.
    monkeypatch.setattr(f"stable_baselines3.sac.policies.{name}", value)
    assert_agree(*(learned_state(changed_midway(HUBER_SAC, lambda _: None, each)) for each in ("fused", "torch")))


@pytest.mark.parametrize(("activation", "name"), [(nn.LeakyReLU, "negative_slope"), (nn.ELU, "alpha")])
def test_an_activations_setting_is_followed(activation, name):
    def trained(backend):
        model = DUAL_CLIP.make(backend=backend, policy_kwargs={"activation_fn": activation})
        layer = model.policy.mlp_extractor.value_net[1]
        return learned_state(model.learn(32, Calling(lambda self: setattr(layer, name, self.num_timesteps // 10))))

    assert_agree(trained("fused"), trained("torch"))


def test_reordered_critics_are_followed():
    assert_followed(HUBER_TD3, lambda model: model.critic.q_networks.reverse())


def test_a_replaced_predict_is_called_where_actions_do_not_start_at_zero():
    model = DUAL_CLIP.make(DUAL_CLIP.env(action_space=gymnasium.spaces.Discrete(3, start=-5)), backend="auto")
    model.predict(VECTOR.sample())
    model.policy.predict = lambda *_: ("mine", None)
    assert model.predict(VECTOR.sample())[0] == "mine"


@pytest.mark.parametrize("subject", without(SUBJECTS, VALUE_CLIP, HUBER_DDPG), ids=str)
def test_predict_follows_a_hook(subject):
    model, calls = subject.make(), []
    model.predict(VECTOR.sample())
    first_layer(model).register_forward_hook(lambda *_: calls.append(1))
    model.predict(VECTOR.sample())
    assert calls == [1]
