"""Settings that the machine cannot hold are refused by name, and those that it can hold are not."""

from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from sb3_ext import UsageError
from sb3_ext.config.loading import load_config
from sb3_ext.config.registry import ALGORITHMS
from sb3_ext.runs import memory
from sb3_ext.runs.environments import make_raw_vec_env
from sb3_ext.runs.preparation import prepared
from tests.support.runs import env_for, needed_by
from tests.support.varied_envs import VARIED

IMAGES = f"{VARIED} --set env_kwargs.observations=image"


def check(algo, env_id, settings):
    config = load_config(algo, env_id, None, settings)
    env = make_raw_vec_env(config, 1, 0)
    memory.check_settings(config, env.observation_space, env.action_space, is_new=True)


@pytest.fixture(autouse=True)
def _small_machine(monkeypatch):
    monkeypatch.setattr(memory, "machine_bytes", lambda: 4 * 10**9)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("line", "setting"),
    [
        ("double-dqn CartPole-v1", "batch_size=10000000000"),
        ("sac Pendulum-v1", f"batch_size={10**300}"),
        ("rainbow CartPole-v1", "n_atoms=1000000"),
        ("categorical-dqn CartPole-v1", "n_atoms=1000000"),
        ("rainbow CartPole-v1", "n_steps=1000000000"),
        ("dual-clip-ppo CartPole-v1", "n_steps=10000000000"),
        ("dual-clip-ppo CartPole-v1", "policy_kwargs.net_arch=[100000, 100000]"),
        ("huber-td3 Pendulum-v1", "policy_kwargs.n_critics=1000000"),
        ("qrdqn CartPole-v1", "policy_kwargs.n_quantiles=100000"),
        ("tqc Pendulum-v1", "policy_kwargs.n_quantiles=10000"),
        ("recurrent-dqn CartPole-v1", "sequence_length=1000000000"),
        ("recurrent-dqn CartPole-v1", "burn_in=10000000000"),
        ("recurrent-dqn CartPole-v1", "policy_kwargs.lstm_hidden_size=100000"),
        ("recurrent-ppo CartPole-v1", "policy_kwargs.n_lstm_layers=100000"),
        ("ars CartPole-v1", "n_delta=1000000000"),
        (f"ppo {IMAGES}", "n_envs=2000"),
        (f"dqn {IMAGES}", "frame_stack=1000"),
        (f"ppo {IMAGES}", "policy_kwargs.features_extractor_kwargs.features_dim=100000000"),
    ],
    ids=lambda text: text[:40],
)
def test_a_setting_that_needs_too_much_is_refused_by_name(command, line, setting):
    message = command(f"train {line} --set '{setting}'", status=2).err.splitlines()[-1]
    assert f"With {setting[:50]}" in message
    assert "GB of memory" in message
    assert not list(Path().iterdir())


def test_what_is_never_filled_does_not_count():
    check("dual-clip-ppo", "CartPole-v1", {"batch_size": 10**10})
    check("dqn", "CartPole-v1", {"buffer_size": 10**9})
    with pytest.raises(UsageError, match="With buffer_size=1000000000,"):
        check("dqn", "CartPole-v1", {"buffer_size": 10**9, "n_timesteps": 10**9})


@pytest.mark.parametrize("algo", ["double-dqn", "rainbow", "recurrent-dqn"])
def test_a_default_replay_buffer_that_does_not_fit_gets_the_size_of_the_run(algo, monkeypatch, caplog):
    monkeypatch.setattr("sb3_ext.buffers.memory.machine_bytes", lambda: 10**8)
    settings = {"env_kwargs.observations": "image", "n_timesteps": 500}
    with prepared(load_config(algo, VARIED, None, settings)) as (config, model):
        assert config.options["buffer_size"] == model.replay_buffer.buffer_size == 500
    assert "replay holds the run's 500 steps" in caplog.text
    with (
        pytest.raises(UsageError, match="buffer_size=100000 needs"),
        prepared(load_config(algo, VARIED, None, settings | {"buffer_size": 10**5})),
    ):
        pass


def test_a_large_machine_gets_a_notice_and_still_has_a_limit_on_atoms(monkeypatch, caplog):
    monkeypatch.setattr(memory, "machine_bytes", lambda: 10**12)
    check("rainbow", "CartPole-v1", {"n_atoms": 300_000})
    assert "With n_atoms=300000, training needs" in caplog.text
    with pytest.raises(UsageError, match="Use at most 500,000"):
        check("rainbow", "CartPole-v1", {"n_atoms": 10**6})


@pytest.mark.parametrize("algorithm", ALGORITHMS, ids=lambda algorithm: algorithm.name)
def test_the_estimate_of_the_weights_is_close_to_the_real_number_and_not_above_it(algorithm):
    settings = needed_by(algorithm) | {"policy_kwargs.net_arch": [300, 200]}
    with prepared(load_config(algorithm.name, env_for(algorithm), None, settings)) as (config, model):
        raw = model.env.unwrapped
    estimate = memory._Estimate(config, raw.observation_space, raw.action_space)
    trained, targets, _ = estimate.networks(estimate.sizes)
    assert 0.4 < (trained + targets) / sum(weight.numel() for weight in model.policy.parameters()) <= 1


def test_envs_that_take_too_much_are_refused_after_the_first_few(monkeypatch):
    readings = iter(range(0, 10**10, 10**8))
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(rss=next(readings), vms=0))
    with pytest.raises(UsageError, match=r"With n_envs=1000, training needs 99\.9 GB"):
        make_raw_vec_env(load_config("ppo", "CartPole-v1"), 1000, 0)
    assert next(readings) < 10**9
