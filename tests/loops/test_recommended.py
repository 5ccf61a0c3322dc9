"""``Class.recommended``."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.noise import NormalActionNoise
from torch import nn

from benchmarks.plants import Heater
from sb3_ext import DiscreteSAC, DualClipPPO, HuberSAC, HuberTD3, Rainbow, learn_resumably
from tests.support.algorithms import (
    DQFD,
    EVERY_CLASS,
    Calling,
    assert_identical,
    distance,
    learned_state,
    played,
    weights,
)
from tests.support.envs import IMAGE, MIXED, TORQUE, TWO_ACTIONS, VECTOR, Goals, Noise, Restricted, several

pytestmark = pytest.mark.filterwarnings("error:.*far from unit size")
SMALL = {"batch_size": 8, "policy_kwargs": {"net_arch": [8]}}


def recommended(subject, make=None, **options):
    make = make or subject.env
    extra = {"demonstrations": played(make()), "pretrain_steps": 2} if subject is DQFD else {}
    short = {"n_steps": 8} if subject.on_policy else {"batch_size": 8, "buffer_size": 1000}
    short |= {"batch_size": 16, "n_epochs": 1} if issubclass(subject.cls, DualClipPPO) else {}
    return subject.cls.recommended(make, **{"seed": 0, **short, **extra, **options})


@pytest.mark.quick
@pytest.mark.parametrize("subject", EVERY_CLASS, ids=str)
def test_it_gives_an_ordinary_model_that_repeats_from_its_seed(subject):
    model, again = (recommended(subject).learn(128) for _ in range(2))
    assert (type(model), model.device.type, model.seed) == (subject.cls, "cpu", 0)
    assert model.active_backend == ("fused" if subject.has_engine else "torch")
    assert model.n_envs > 1
    assert model._n_updates
    assert_identical(learned_state(model), learned_state(again))
    model.save("model")
    seen = VECTOR.sample()
    actions = [each.predict(seen, deterministic=True)[0] for each in (model, subject.cls.load("model"))]
    np.testing.assert_array_equal(*actions)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("env", "n_envs"),
    [
        (lambda: "Pendulum-v1", 8),
        (lambda: "benchmarks.plants:Heater-v0", 8),
        (lambda: Heater, 8),
        (lambda: lambda: Monitor(Heater()), 8),
        (Heater, 1),
        (lambda: several(Heater, 3), 3),
        (lambda: partial(several, Heater, 3), 3),
        (lambda: gymnasium.make_vec("Pendulum-v1", 2), 2),
    ],
    ids=["id", "module:id", "class", "factory", "instance", "VecEnv", "VecEnv's factory", "VectorEnv"],
)
def test_the_kinds_of_env(env, n_envs):
    model = DualClipPPO.recommended(env(), seed=1, n_epochs=1).learn(1)
    assert model.n_envs == n_envs
    assert model.n_steps * n_envs == pytest.approx(DualClipPPO.recommended(Heater).n_steps * 8, rel=0.1)


@pytest.mark.quick
@pytest.mark.parametrize("n_envs", [1, 2, 3, 4, 16])
def test_the_updates_for_each_step_do_not_depend_on_the_number_of_envs(n_envs):
    def ratio(model):
        return model.gradient_steps / model.train_freq.frequency / model.n_envs

    assert ratio(HuberSAC.recommended(Heater, n_envs=n_envs)) == pytest.approx(
        ratio(HuberSAC.recommended(Heater)), 0.35
    )


@pytest.mark.quick
@pytest.mark.parametrize(
    ("env", "options", "error", "message"),
    [
        (3, {}, TypeError, "env must be an env's id, class or factory"),
        (dict, {}, TypeError, "must give a gymnasium.Env; it gave dict"),
        (lambda same=Heater(): same, {}, ValueError, "gave the same env twice"),  # noqa: B008
        (Heater(), {"n_envs": 4}, ValueError, "n_envs=4 needs an env's id, class or factory"),
        (Heater, {"n_envs": 0}, ValueError, "n_envs must be a whole number of at least 1"),
        (Heater, {"gama": 0.9}, TypeError, r"HuberSAC.recommended\(\) got .* 'gama'. Did you mean 'gamma'"),
        (Heater, {"gamma": 2}, ValueError, "gamma must be"),
        (Heater, {"seed": -1}, ValueError, "seed must be"),
        (Heater, {"policy_kwargs": [64]}, TypeError, "policy_kwargs must be a dict"),
        ("CartPole-v1", {}, ValueError, "HuberSAC only supports Box actions"),
        ("Pendulm-v1", {}, gymnasium.error.NameNotFound, "Did you mean: `Pendulum`"),
    ],
)
def test_mistakes(env, options, error, message):
    with pytest.raises(error, match=message):
        HuberSAC.recommended(env, **options)


@pytest.mark.quick
def test_the_envs_that_it_made_are_closed_after_a_mistake():
    closed = []

    class Closing(Heater):
        def close(self):
            closed.append(self)

    with pytest.raises(ValueError, match="NoPolicy"):
        HuberSAC.recommended(Closing, policy="NoPolicy")
    assert len(closed) == HuberSAC.recommended(Closing).n_envs


@pytest.mark.quick
def test_keywords_override_and_policy_kwargs_are_merged():
    noise, given = NormalActionNoise(np.zeros(1), np.ones(1)), {"activation_fn": nn.ELU}
    model = HuberTD3.recommended(Heater, learning_rate=0.5, n_envs=2, action_noise=noise, policy_kwargs=given)
    assert (model.learning_rate, model.n_envs, model.action_noise) == (0.5, 2, noise)
    assert model.policy_kwargs == HuberTD3.recommended(Heater).policy_kwargs | given
    assert given == {"activation_fn": nn.ELU}
    assert HuberTD3.recommended(Heater, action_noise=None, huber_delta=None).action_noise is None
    assert DualClipPPO.recommended(Heater, use_sde=True, normalize_actions=False).policy.use_sde


@pytest.mark.parametrize("subject", EVERY_CLASS, ids=str)
@pytest.mark.parametrize(("space", "kind"), [(MIXED, "MultiInput"), (IMAGE, "Cnn"), (spaces.Discrete(3), "Mlp")])
def test_the_policy_follows_the_observations(subject, space, kind):
    if subject is DQFD and space is IMAGE:
        space = spaces.Box(0, 255, (1, 36, 36), np.uint8)
    model = recommended(subject, partial(subject.env, space), n_envs=2)
    assert model.policy_class is subject.cls.policy_aliases[f"{kind}Policy"]
    assert model.learn(16)._n_updates


def test_a_small_grid_gets_an_mlp():
    model = DualClipPPO.recommended(partial(Noise, spaces.Box(0, 255, (7, 7, 3), np.uint8), TWO_ACTIONS))
    assert model.policy_class is DualClipPPO.policy_aliases["MlpPolicy"]


@pytest.mark.quick
def test_settings_follow_the_overrides_that_they_depend_on():
    assert DualClipPPO.recommended(Heater, n_steps=100).batch_size == 50
    assert DualClipPPO.recommended(Heater, policy_kwargs={"net_arch": {"pi": [8]}}).policy.net_arch["vf"] == [128, 128]
    frequencies = 8, (8, "step"), (1, "episode")
    assert [HuberSAC.recommended(Heater(), train_freq=each).gradient_steps for each in frequencies] == [4, 4, -1]
    changes = {}, {"normalize_returns": False}, {"prioritized_replay": True}
    assert [HuberTD3.recommended(Heater, **each).huber_delta for each in changes] == [0.03, 1, 10]


@pytest.mark.quick
def test_loading_with_another_number_of_envs_keeps_the_rollouts_and_updates():
    DualClipPPO.recommended(Heater).save("ppo")
    assert DualClipPPO.load("ppo", Heater()).rollout_buffer.buffer_size == 2048
    assert (DualClipPPO.load("ppo").n_steps, DualClipPPO.load("ppo", Heater(), n_steps=512).n_steps) == (256, 512)
    HuberSAC.recommended(Heater).save("sac")
    loaded = [HuberSAC.load("sac", several(Heater, count)) for count in (1, 8)]
    assert [(each.train_freq.frequency, each.gradient_steps) for each in loaded] == [(4, 2), (1, 4)]


def test_the_same_model_can_be_resumed():
    unstopped = HuberSAC.recommended(Heater, seed=0, **SMALL).learn(200)
    model = HuberSAC.recommended(Heater, seed=0, **SMALL)
    learn_resumably(model, 200, "checkpoints", checkpoint_interval=32)
    learn_resumably(model, 200, "checkpoints", checkpoint_interval=32)
    assert_identical(learned_state(model), learned_state(unstopped))


def test_a_buffer_of_images_fits_in_memory():
    model = Rainbow.recommended(partial(Noise, spaces.Box(0, 255, (84, 84, 4), np.uint8), TWO_ACTIONS))
    assert 10**9 < 2 * model.replay_buffer.observations.nbytes <= 2 * 10**9


@pytest.mark.quick
@pytest.mark.parametrize(
    "subject", [each for each in EVERY_CLASS if "use_action_masks" in each.cls._options()], ids=str
)
def test_masks_are_on_if_the_env_has_them(subject):
    options = {"demonstrations": played(Restricted(action_space=TWO_ACTIONS))} if subject is DQFD else {}
    assert recommended(subject, partial(Restricted, action_space=TWO_ACTIONS), **options).learn(64).use_action_masks
    assert not recommended(subject).use_action_masks


@pytest.mark.parametrize("cls", [HuberSAC, HuberTD3, DiscreteSAC, Rainbow])
def test_hindsight_goals_can_be_added(cls):
    make = partial(Goals, TORQUE if cls in (HuberSAC, HuberTD3) else TWO_ACTIONS)
    model = cls.recommended(make, replay_buffer_class=HerReplayBuffer, buffer_size=500, **SMALL).learn(80)
    assert model.replay_buffer._hindsight is not None


@pytest.mark.quick
def test_the_warm_up_follows_the_budget_until_the_user_sets_it():
    def warm_up(model, steps):
        return model.learn(steps, Calling(lambda _: False)).learning_starts

    make = partial(HuberSAC.recommended, Heater, **SMALL)
    assert [warm_up(make(), steps) for steps in (300, 10**6, float("inf"))] == [30, 1000, 1000]
    assert warm_up(make(learning_starts=1000), 300) == 1000
    (model := make()).learning_starts = 7
    assert warm_up(model, 300) == 7
    make().learn(40).learn(40).save("model")
    assert warm_up(HuberSAC.load("model", several(Heater, 2)), 300) == 30  # Its buffer is empty again.


@pytest.mark.quick
@pytest.mark.parametrize("subject", EVERY_CLASS, ids=str)
@pytest.mark.parametrize("reset_num_timesteps", [True, False])
def test_a_second_learn_goes_on_learning(subject, reset_num_timesteps):
    model, rates = recommended(subject).learn(256), []
    before, updates = weights(model), model._n_updates
    note = Calling(rollout_end=lambda _: rates.append(model.lr_schedule(model._current_progress_remaining)))
    model.learn(64, note, reset_num_timesteps=reset_num_timesteps)
    assert min(rates) >= model.lr_schedule(1) / 10.01
    assert distance({name: each for name, each in before.items() if "normalizer" not in name}, weights(model)) > 1e-5
    if not subject.on_policy:  # No step was one of warm-up, after which there is no update.
        assert model._n_updates - updates == len(rates) * model.gradient_steps


@pytest.mark.parametrize(("cls", "steps"), [(DualClipPPO, 60_000), (HuberSAC, 8000), (DiscreteSAC, 8000)])
def test_an_env_in_real_units_is_learned_and_needs_no_wrapper(cls, steps):
    """Random actions score about -22,000, and the env's rule -2,400."""
    make = partial(Heater, discrete=cls is DiscreteSAC)
    cls.recommended(make, seed=0).learn(steps).save("model")
    (env := Monitor(make())).reset(seed=0)
    assert evaluate_policy(cls.load("model"), env)[0] > -6000


def test_ppo_finds_a_sparse_reward():
    """An episode that never reaches the goal returns -500."""
    model = DualClipPPO.recommended("Acrobot-v1", seed=0).learn(60_000)
    assert model.ep_info_buffer[-1]["r"] > -300
