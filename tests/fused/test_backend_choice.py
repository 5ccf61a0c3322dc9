"""Whatever a user changes, the fused backend follows it or stands aside."""

import copy
import functools
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import gymnasium
import pytest
import threadpoolctl
import torch
from stable_baselines3.common.buffers import ReplayBuffer, RolloutBuffer
from stable_baselines3.common.torch_layers import FlattenExtractor
from torch import nn

import sb3_ext
from tests.support.algorithms import (
    ACTOR_CRITICS,
    DOUBLE_DQN,
    DUAL_CLIP,
    HUBER_SAC,
    HUBER_TD3,
    OFF_POLICY,
    RAINBOW,
    SUBJECTS,
    Calling,
    assert_agree,
    distance,
    learned_state,
    linear_layers,
    weights,
)
from tests.support.envs import TORQUE, VECTOR


def owner(model):
    """The module whose optimiser trains the layers that act."""
    return getattr(model, "actor", model.policy)


def first_layer(model):
    return linear_layers(owner(model))[0]


def replace_optimizer(kind, **settings):
    def replace(model):
        held = owner(model).optimizer.param_groups[0]["params"]
        owner(model).optimizer = kind(held, lr=0.1, **settings)

    return replace


def insert(layer):
    def change(model):
        stack = next(module for module in owner(model).modules() if isinstance(module, nn.Sequential))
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
    groups = owner(model).optimizer.param_groups
    groups[0] = {**groups[0], "weight_decay": 5.0}


def scale_step(optimizer, *_):
    optimizer.param_groups[0]["lr"] = 0.02


OBSTACLES = {
    "frozen": lambda model: first_layer(model).weight.requires_grad_(False),
    "a layer has a hook": lambda model: first_layer(model).register_forward_hook(lambda _, __, out: -out),
    "frozen, or has a hook": lambda model: first_layer(model).weight.register_hook(lambda gradient: -gradient),
    "the optimiser has a hook": lambda model: owner(model).optimizer.register_step_pre_hook(scale_step),
    "the optimiser is a SGD": replace_optimizer(torch.optim.SGD),
    "amsgrad": replace_optimizer(torch.optim.Adam, amsgrad=True),
    "maximize": lambda model: owner(model).optimizer.param_groups[0].update(maximize=True),
    "Dropout": insert(nn.Dropout(0.5)),
    "BatchNorm1d": insert(nn.BatchNorm1d(16)),
    "GELU": insert(nn.GELU()),
    "Linear.forward is overridden": patch_forward,
}
CHANGES = {
    "load_from_vector": rebind_storage,
    "set_parameters": set_parameters,
    "to": lambda model: [model.policy.to(kind) for kind in (torch.float16, torch.float32)],
    "new optimiser": replace_optimizer(torch.optim.RMSprop, eps=1e-3),
    "cleared state": lambda model: owner(model).optimizer.state.clear(),
    "weight decay": lambda model: owner(model).optimizer.param_groups[0].update(weight_decay=5.0),
    "new group": replace_group,
    "activation": lambda model: insert(nn.Tanh() if hasattr(model, "tau") else nn.ReLU())(model),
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


def spread(cases):
    """The classes share the code that notices these. Two meet every case, and the others take every fourth in turn."""
    return [
        (subject, case)
        for row, subject in enumerate(SUBJECTS)
        for column, case in enumerate(cases)
        if subject in (DUAL_CLIP, HUBER_TD3) or (row + column) % 4 == 0
    ]


@pytest.mark.parametrize(("subject", "reason"), spread(OBSTACLES), ids=str)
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


@pytest.mark.parametrize(("subject", "name"), spread(CHANGES), ids=str)
def test_a_change_midway_is_followed(subject, name):
    assert assert_followed(subject, CHANGES[name]).active_backend == "fused"


@pytest.mark.parametrize("subject", SUBJECTS, ids=str)
class TestEveryClass:
    def test_auto_fuses_and_says_so(self, subject, capsys):
        model = subject.make(verbose=1).learn(1)
        assert model.active_backend == "fused"
        assert f"Using the fused backend: {model.backend_reason}" in capsys.readouterr().out

    def test_removing_the_obstacle_brings_the_fused_backend_back(self, subject):
        model = subject.make()
        with nn.modules.module.register_module_forward_hook(lambda *_: None):
            assert model.backend_reason == "there is a hook on all modules"
        assert model.active_backend == "fused"

    def test_a_subclassed_policy_or_extractor_runs_on_torch(self, subject):
        policy = type("Mine", (type(subject.make().policy),), {})
        assert "the policy is a Mine" in subject.make(policy=policy).backend_reason
        extractor = {"features_extractor_class": type("Mine", (FlattenExtractor,), {})}
        assert "the extractor is a Mine" in subject.make(policy_kwargs=extractor).backend_reason

    def test_a_subclassed_loss_is_called(self, subject):
        name, calls = "_losses" if subject.on_policy else "_update", []
        method = getattr(subject.cls, name)
        mine = type("Mine", (subject.cls,), {name: lambda *given: calls.append(1) or method(*given)})
        assert subject.make(cls=mine).learn(16).backend_reason == f"Mine.{name} is overridden"
        assert calls

    def test_a_patched_class_runs_on_torch(self, subject, monkeypatch):
        model = subject.make().learn(1)
        monkeypatch.setattr(nn.Linear, "forward", functools.wraps(nn.Linear.forward)(lambda self, inputs: inputs))
        assert model.backend_reason.endswith("Linear.forward is overridden")

    def test_float64_runs_on_torch(self, subject):
        model = subject.make()
        model.policy.double()
        assert "not float32" in model.backend_reason

    def test_predict_follows_a_hook(self, subject):
        model, calls = subject.make(), []
        model.predict(VECTOR.sample())
        first_layer(model).register_forward_hook(lambda *_: calls.append(1))
        model.predict(VECTOR.sample())
        assert calls == [1]

    def test_predicting_in_inference_mode_does_not_spoil_training(self, subject):
        model = subject.make()
        with torch.inference_mode():
            model.predict(VECTOR.sample())
        before = weights(model)
        assert distance(weights(model.learn(16)), before) > 0

    def test_a_change_made_by_the_env_is_noticed(self, subject):
        class Meddling(gymnasium.Wrapper):
            def step(self, action):
                if model.num_timesteps == 5:
                    first_layer(model).register_forward_hook(lambda *_: calls.append(model.num_timesteps))
                return self.env.step(action)

        calls, model = [], subject.make(Meddling(subject.env()))
        model.learn(64)
        assert calls[0] <= 5 + 32

    def test_gradients_are_left_for_callbacks(self, subject):
        def gradients(backend):
            return [weight.grad for weight in owner(subject.make(backend=backend).learn(16)).parameters()]

        assert_agree(gradients("fused"), gradients("torch"))


@pytest.mark.parametrize(
    ("subject", "name", "value"),
    [
        *((subject, "tau", 0.5) for subject in OFF_POLICY),
        *((subject, "huber_delta", 0.01) for subject in [*ACTOR_CRITICS, DOUBLE_DQN]),
        *((subject, "prioritized_replay", subject is not RAINBOW) for subject in OFF_POLICY),
        *((subject, "n_steps", 4) for subject in OFF_POLICY),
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


@pytest.mark.parametrize("subject", OFF_POLICY, ids=str)
def test_exploration_goes_through_an_overridden_predict(subject):
    calls = []
    mine = type(
        "Mine", (subject.cls,), {"predict": lambda *given, **named: calls.append(1) or subject.cls.predict(*given)}
    )
    subject.make(cls=mine, backend="fused").learn(20)
    assert len(calls) >= 10


@pytest.mark.parametrize("way", ["a subclass of the same name", "functools.wraps", "a patched class"])
def test_an_overridden_predict_is_seen_through_any_disguise(way, monkeypatch):
    def predict(*given, **named):
        calls.append(1)
        return stock(*given, **named)

    calls, cls, stock = [], HUBER_TD3.cls, HUBER_TD3.cls.predict
    if way == "a patched class":
        monkeypatch.setattr(cls, "predict", predict)
    elif way == "functools.wraps":
        cls = type("Mine", (cls,), {"predict": functools.wraps(stock)(predict)})
    else:
        cls = type(cls.__name__, (cls,), {"predict": predict, "__module__": __name__})
    HUBER_TD3.make(cls=cls, backend="fused").learn(20)
    assert len(calls) == 10


def test_an_override_behind_one_of_torchs_decorators_is_called():
    class Mine(DUAL_CLIP.cls):
        @torch.no_grad()
        def _advantages(self, minibatch):
            calls.append(1)
            return -minibatch.advantages

    calls = []
    assert DUAL_CLIP.make(cls=Mine).learn(16).backend_reason == "Mine._advantages is overridden"
    assert calls


def test_a_step_patched_on_an_optimisers_class_is_called(monkeypatch):
    calls, step = [], torch.optim.Adam.step
    monkeypatch.setattr(torch.optim.Adam, "step", lambda self: calls.append(1) or step(self))  # torch wraps this.
    assert DUAL_CLIP.make().learn(16).backend_reason == "Adam.step is overridden"
    assert calls


@pytest.mark.parametrize(
    ("subject", "cls", "name", "count"),
    [
        (DUAL_CLIP, RolloutBuffer, "add", 16),
        (DUAL_CLIP, RolloutBuffer, "compute_returns_and_advantage", 1),
        (DUAL_CLIP, RolloutBuffer, "get", 2),
        (HUBER_TD3, ReplayBuffer, "add", 16),
        (HUBER_TD3, ReplayBuffer, "sample", 6),
    ],
    ids=str,
)
def test_a_method_patched_on_a_buffers_class_is_called(subject, cls, name, count, monkeypatch):
    calls, method = [], getattr(cls, name)
    monkeypatch.setattr(cls, name, lambda *given, **named: calls.append(1) or method(*given, **named))
    subject.make().learn(16)
    assert len(calls) == count


@pytest.mark.parametrize(("name", "value"), [("LOG_STD_MIN", 0), ("LOG_STD_MAX", -3)])
def test_sacs_bounds_on_the_spread_are_followed(name, value, monkeypatch):
    HUBER_SAC.make(backend="fused")  # Compiled under the usual bounds.
    monkeypatch.setattr(f"stable_baselines3.sac.policies.{name}", value)
    assert_agree(*(learned_state(changed_midway(HUBER_SAC, lambda _: None, each)) for each in ("fused", "torch")))


def test_reordered_critics_are_followed():
    assert_followed(HUBER_TD3, lambda model: model.critic.q_networks.reverse())


def test_a_replaced_predict_is_called_where_actions_do_not_start_at_zero():
    model = DUAL_CLIP.make(DUAL_CLIP.env(action_space=gymnasium.spaces.Discrete(3, start=-5)), backend="auto")
    model.predict(VECTOR.sample())
    model.policy.predict = lambda *_: ("mine", None)
    assert model.predict(VECTOR.sample())[0] == "mine"


def test_gsde_and_custom_rollout_buffers_run_on_torch():
    assert "use_sde" in DUAL_CLIP.make(DUAL_CLIP.env(action_space=TORQUE), use_sde=True).backend_reason
    assert "custom Mine" in DUAL_CLIP.make(rollout_buffer_class=type("Mine", (RolloutBuffer,), {})).backend_reason


def test_a_rollout_shorter_than_its_buffer_is_not_trained_on(backend):
    model = DUAL_CLIP.make(backend=backend)
    model.n_steps, before = 8, weights(model)
    with pytest.raises(AssertionError):
        model.learn(8)
    assert distance(weights(model), before) == 0


def test_blas_has_one_thread_while_training_and_its_own_number_after():
    def threads():
        return [pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"]

    model, during = DUAL_CLIP.make(backend="fused"), []
    with threadpoolctl.threadpool_limits(2, user_api="blas"):
        before = threads()  # A library may bring a BLAS that has no threads.
        model.learn(1, Calling(rollout_end=lambda _: during.extend(threads())))
        assert during.count(1) > before.count(1)
        assert threads() == before


def test_asking_for_the_fused_backend_keeps_a_model_off_the_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    sb3_ext.HuberTD3("MlpPolicy", "Pendulum-v1", backend="fused").save("model")
    loaded = sb3_ext.HuberTD3.load("model", backend="fused")
    assert (loaded.device.type, loaded.active_backend) == ("cpu", "fused")


def test_ctrl_c_stops_training_and_leaves_a_model_that_trains_on():
    model = HUBER_TD3.make(backend="fused")
    with pytest.raises(KeyboardInterrupt):
        model.learn(10**9, Calling(lambda self: self.num_timesteps != 30 or signal.raise_signal(signal.SIGINT)))
    assert model.learn(20).num_timesteps == 20


@pytest.mark.parametrize(
    ("subject", "options"), [(DUAL_CLIP, {"n_epochs": 10**5}), (HUBER_TD3, {"gradient_steps": 10**5})], ids=str
)
def test_ctrl_c_is_answered_within_a_second_in_a_long_update(subject, options):
    model, timer = subject.make(backend="fused", **options), threading.Timer(0.3, signal.raise_signal, [signal.SIGINT])
    start = time.thread_time()  # Not the wall clock, which a busy machine would stretch.
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        model.learn(10**9)
    assert time.thread_time() - start < 1.3


def test_the_cache_serves_other_shapes_from_a_read_only_install_and_survives_damage(tmp_path):
    shutil.copytree(Path(sb3_ext.__file__).parent, "site/sb3_ext", ignore=shutil.ignore_patterns("__pycache__"))
    for package in Path("site").rglob("__init__.py"):
        package.with_name("__pycache__").touch()  # Not a folder, so not writable even for root.
    environment = {**os.environ, "PYTHONPATH": "site", "XDG_CACHE_HOME": str(tmp_path / "cache")}
    environment.pop("NUMBA_CACHE_DIR", None)

    def compiles(widths):
        program = f"""import sb3_ext
assert 'site' in sb3_ext.__file__
options = dict(backend='fused', learning_starts=1, policy_kwargs=dict(net_arch={widths}))
sb3_ext.HuberTD3('MlpPolicy', 'Pendulum-v1', **options).learn(5)"""
        done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stderr.count("compiling CPU kernels")

    assert compiles([8]) == 1
    assert compiles([5, 7, 3]) == 0
    if sys.platform == "linux":  # Elsewhere the user's cache folder cannot be moved.
        (index,) = Path("cache").rglob("*polyak*.nbi")
        index.write_bytes(index.read_bytes()[:40])
        assert compiles([8]) == 1
