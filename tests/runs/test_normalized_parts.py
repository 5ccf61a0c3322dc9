"""``normalize`` leaves images to the CNN, and discrete parts alone."""

import pytest
from stable_baselines3.common.torch_layers import NatureCNN

from sb3_ext.config.loading import load_config, stored_config
from sb3_ext.config.yaml_io import parse_document
from sb3_ext.runs.preparation import prepared
from tests.support.varied_envs import VARIED

FLOATS = {"policy": "CnnPolicy", "policy_kwargs.normalize_images": False}
OWN_EXTRACTOR = {"policy_kwargs.features_extractor_class": "stable_baselines3.common.torch_layers.FlattenExtractor"}


@pytest.mark.parametrize("algo", ["ppo", "double-dqn"])
@pytest.mark.parametrize(
    ("observations", "settings", "normalized", "has_cnn", "notice"),
    [
        ("image", {}, False, True, "leaves out images"),
        ("image", {"policy": "CnnPolicy"}, False, True, "leaves out images"),
        ("boxes", {}, ["position"], True, "leaves out 'camera'"),
        ("mixed", {"policy": "MultiInputPolicy"}, ["position"], True, "leaves out 'camera', 'room'"),
        # SB3 accepts these as they are written, and so did the first release.
        ("image", {"policy": "MlpPolicy"}, None, False, "set normalize.norm_obs=false"),
        ("boxes", {"policy": "MultiInputPolicy"}, ["camera", "position"], False, "normalize.norm_obs_keys"),
        ("mixed", {"normalize.norm_obs_keys": ["camera"]}, ["camera"], False, "normalize.norm_obs_keys"),
        ("image", OWN_EXTRACTOR, None, False, "set normalize.norm_obs=false"),
        ("channels-first", FLOATS, None, True, None),
    ],
)
def test_images_go_to_a_cnn_or_there_is_a_notice(caplog, algo, observations, settings, normalized, has_cnn, notice):
    small = {"buffer_size": 8} if algo == "double-dqn" else {}
    config = load_config(
        algo, VARIED, None, {"env_kwargs.observations": observations, "normalize": True}, settings, small
    )
    caplog.clear()
    with prepared(config) as (config, model):
        normalizer = model.get_vec_normalize_env()
    assert (normalizer.norm_obs and normalizer.norm_obs_keys, normalizer.norm_reward) == (normalized, True)
    assert any(isinstance(module, NatureCNN) for module in model.policy.modules()) == has_cnn
    assert notice in caplog.text if notice else not caplog.text
    with prepared(stored_config(parse_document(config.to_yaml(), "config.yml"))) as (again, _):
        assert again == config


def test_a_run_whose_parts_have_numbers_for_keys_opens_but_is_not_published(command):
    settings = "--set env_kwargs.observations=numbered --set normalize=true --set n_steps=8 --set batch_size=8"
    command(f"train dual-clip-ppo {VARIED} {settings} --timesteps 16 --out run")
    command("evaluate run --episodes 1")
    assert "needs strings as its keys" in command("push run you/agent --dry-run bundle --no-video", status=2).err
