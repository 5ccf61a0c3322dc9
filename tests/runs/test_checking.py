"""``check`` and ``train`` report each mistake in a config file with its line."""

import pytest

from sb3_ext.runs import check_config, list_configs
from tests.support import ROOT
from tests.support.runs import write_config

SHIPPED_FILES = sorted(ROOT.glob("zoo_configs/*.yml"))


@pytest.mark.parametrize("path", SHIPPED_FILES, ids=lambda path: path.stem)
def test_shipped_configs_are_right_and_listed(path):
    assert check_config(path, path.stem) == {env: [] for env in list_configs()[path.stem]}


@pytest.mark.quick
@pytest.mark.parametrize(
    ("algo", "line", "message"),
    [
        ("ppo", "learning_rat: 0.1", "Did you mean 'learning_rate'?"),
        ("ppo", "n_timestep: 10", "Did you mean 'n_timesteps'?"),
        ("ppo", "dual_clip: 3", "ppo has no setting 'dual_clip'"),
        ("ppo", "seed: 2", "'seed' is given twice"),
        ("ppo", "gamma: 1.5", "gamma must be a number of at least 0 and at most 1; got 1.5"),
        ("crossq", "policy_delay: 0", "policy_delay must be"),
        ("ars", "n_top: 0", "n_top must be"),
        ("tqc", "top_quantiles_to_drop_per_net: -1", "at least 0"),
        ("rainbow", "stats_window_size: -1", "stats_window_size must be"),
        ("qrdqn", "gamma: 1.5", "gamma must be"),
        ("ppo", "gamma: 0,99", "got '0,99'"),
        ("ppo", "gamma: true", "got True"),
        ("ppo", "gamma: lin_0.9", "gamma must be a number"),
        ("ppo", "gamma:", "got None"),
        ("ppo", "n_steps: 1.5", "whole number"),
        ("ppo", "use_sde: perhaps", "use_sde cannot be 'perhaps'"),
        ("ppo", "learning_rate: cos_0.001", "lin_X (from X down to 0)"),
        ("ppo", "learning_rate: lin_-1", "learning_rate must be"),
        ("ppo", "learning_rate: .nan", "learning_rate must be"),
        ("ppo", "n_envs: 0", "n_envs cannot be 0"),
        ("ppo", "n_timesteps: true", "n_timesteps cannot be True"),
        ("ppo", "policy: MLPPolicy", "Did you mean 'MlpPolicy'?"),
        ("ppo", "policy_kwargs: dict(net_arc=[4])", "Did you mean 'net_arch'?"),
        ("ppo", "policy_kwargs: dict(net_arch=[8, dict(pi=[8])])", "no longer has shared layers"),
        ("ppo", "policy_kwargs: {net_arch: 64}", "net_arch cannot be 64"),
        ("ppo", "policy_kwargs: {net_arch: {pi: [4], v: [4]}}", "no part 'v'"),
        ("ppo", "policy_kwargs: {net_arch: {pi: [4], qf: [4]}}", "no part 'qf'"),
        ("ppo", "policy_kwargs: dict(activation_fn=nn.Relu)", "Did you mean 'ReLU'?"),
        ("ppo", "policy_kwargs: dict(net_arch=list(range(4)))", "never run"),
        ("ppo", "normalize: {norm_ob: true}", "Did you mean 'norm_obs'?"),
        ("ppo", "env_wrapper: gymnasium.wrappers.TimeLimt", "Did you mean 'TimeLimit'?"),
        ("ppo", "env_wrapper: {tests.support.registered.Scaled: {bye: 2}}", "Did you mean 'by'?"),
        ("ppo", "callback: builtins.dict", "not a subclass of SB3's BaseCallback"),
        ("ppo", "tensorboard_log: logs", "tensorboard: true"),
        ("dqn", "noise_std: 0.1", "give both or neither"),
        ("dual-clip-ppo", "dual_clip: 0.5", "dual_clip must be a number above 1"),
        ("value-clip-ppo", "clip_range_vf: 0.2", "clip_range_vf"),
        ("rainbow", "v_min: 50", "v_min"),
    ],
)
@pytest.mark.parametrize(
    "verb", ["train {} CartPole-v1 --config mine.yml", "check mine.yml --algo {}"], ids=["train", "check"]
)
def test_a_mistake_in_a_file_gives_its_line_and_makes_nothing(command, tmp_path, verb, algo, line, message):
    write_config(f"CartPole-v1:\n  seed: 1\n  {line}\n")
    printed = command(verb.format(algo), status=2)
    assert printed.err.startswith("Error: mine.yml, line 3: ")
    assert message in printed.err
    assert [path.name for path in tmp_path.iterdir()] == ["mine.yml"]


@pytest.mark.quick
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("CartPol-v1: {gamma: 0.5}", "line 1: There is no env 'CartPol-v1'. Did you mean 'CartPole-v1'?"),
        ("cartpole-v1: {gamma: 0.5}", "line 1: There is no env 'cartpole-v1'. Did you mean 'CartPole-v1'?"),
        ("defaults: {gamma: 0.5}", "Did you mean 'default'?"),
        ("CartPole-v1:\ngamma: 0.5", "line 2: 'gamma' is at the level of the env ids"),
        ("- gamma", "a config maps env ids to their settings"),
        ("sb3-ext: {format: 3}", "Upgrade sb3-ext"),
    ],
)
@pytest.mark.parametrize("verb", ["train ppo CartPole-v1 --config mine.yml", "check mine.yml --algo ppo"])
def test_a_file_whose_settings_would_be_ignored_is_refused(command, verb, text, message):
    write_config(text)
    assert message in command(verb, status=2).err


@pytest.mark.quick
def test_check_reports_each_wrong_entry_and_notes_what_is_not_installed(command):
    write_config("CartPole-v1: {gamma: 2}\nAcrobot-v1: {n_envs: -1}\nPendulum-v1: {}")
    assert [line.count(", line ") for line in command("check mine.yml --algo ppo", status=2).err.splitlines()] == [1, 1]
    write_config("Elsewhere-v0:\n  env_wrapper: absent_module.Wrapper")
    printed = command("check mine.yml --algo ppo")
    assert printed.out == "No mistakes in 1 entry: Elsewhere-v0\n"
    assert "not registered here" in printed.err
    assert "line 2: There is no module 'absent_module'" in printed.err
