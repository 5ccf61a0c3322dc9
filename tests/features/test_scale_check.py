"""The warning about numbers that are far from unit size."""

import gymnasium
import pytest
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecNormalize

from sb3_ext import DiscreteSAC, DualClipPPO, HuberTD3, ReturnNormA2C
from tests.support.algorithms import DUAL_CLIP, EVERY_CLASS, HUBER_SAC
from tests.support.envs import MIXED, TORQUE, InUnits, Noise, several

pytestmark = [pytest.mark.quick, pytest.mark.filterwarnings("error:.*far from unit size")]
REAL = {"factor": 3000, "action_factor": 1000, "reward_factor": 1000}
BENCHMARK_ENVS = ["CartPole-v1", "Acrobot-v1", "MountainCar-v0", "LunarLander-v3"]
BENCHMARK_ENVS += ["Pendulum-v1", "MountainCarContinuous-v0", "LunarLanderContinuous-v3"]


def warning_of(model, steps=144):
    with pytest.warns(UserWarning, match="far from unit size") as caught:
        model.learn(steps).learn(steps)
    (warning,) = caught
    return str(warning.message)


@pytest.mark.parametrize("subject", EVERY_CLASS, ids=str)
def test_every_class_warns_once(subject):
    message = warning_of(subject.make(InUnits(subject.env(), factor=3000)), 16)
    assert "pass normalize_observations=True" in message
    assert f"{subject}.recommended(env)" in message


@pytest.mark.parametrize(
    ("units", "expected"),
    [
        ({"factor": 0.01, "offset": 101325}, "observation['position'][0] reaches a magnitude of 101,325, and 2 more"),
        ({"factor": 1e-5}, "e-06, and 2 more of its entries are out of scale: pass normalize_observations=True."),
        ({"action_factor": 1000}, "action[0] has the bounds -2000 and 2000: pass normalize_actions=True."),
        ({"action_factor": 1e-3}, "action[0] has the bounds -0.002 and 0.002"),
        ({"action_offset": 3}, "action[1] has the bounds 3 and 8"),
        ({"reward_factor": 1000}, "The discounted return reaches a magnitude of"),
        ({"reward_factor": 1e-4}, "The discounted return reaches a magnitude of only 0.00"),
    ],
)
def test_it_names_the_entry_its_size_and_the_one_cure(units, expected):
    message = warning_of(DUAL_CLIP.make(InUnits(Noise(MIXED, TORQUE), **units)))
    assert expected in message.replace("[1] reaches", "[0] reaches").replace("[2] reaches", "[0] reaches")
    assert message.count("pass normalize_") == 1


def test_it_comes_early():
    model = HUBER_SAC.make(InUnits(Noise(), **REAL))
    with pytest.raises(UserWarning, match="far from unit size") as raised:
        model.learn(10**6)
    assert model.num_timesteps == 128
    assert "normalize_actions" not in str(raised.value)  # An off-policy class always scales its actions.


def test_what_is_handled_is_not_warned_of():
    options = {"normalize_observations": True, "normalize_returns": True}
    DUAL_CLIP.make(InUnits(Noise(), **REAL), normalize_actions=True, **options).learn(144)
    HUBER_SAC.make(InUnits(Noise(), **REAL), **options).learn(144)
    HUBER_SAC.make(VecNormalize(several(lambda: InUnits(Noise(spaces.Box(5, 5, (1,))), **REAL), 1))).learn(144)


def test_a_trained_model_is_not_warned_of_again():
    model = HUBER_SAC.make(env := InUnits(Noise(), **REAL))
    warning_of(model, 16)
    model.save("model")
    HUBER_SAC.cls.load("model", env).learn(16)


@pytest.mark.filterwarnings("ignore:builtin type .* has no __module__", "ignore:pkg_resources")
@pytest.mark.parametrize("env_id", BENCHMARK_ENVS)
def test_no_false_alarm_on_benchmark_envs(env_id):
    is_discrete = isinstance(gymnasium.make(env_id).action_space, spaces.Discrete)
    for seed in range(3):
        small = {"seed": seed, "gamma": [0.9, 0.99, 1][seed], "policy_kwargs": {"net_arch": [8]}}
        for model in (
            DualClipPPO("MlpPolicy", env_id, n_steps=128, n_epochs=1, **small),
            ReturnNormA2C("MlpPolicy", env_id, normalize_returns=False, **small),
            (DiscreteSAC if is_discrete else HuberTD3)("MlpPolicy", env_id, buffer_size=200, batch_size=8, **small),
        ):
            assert not model.learn(128)._scale_check.remaining_steps
