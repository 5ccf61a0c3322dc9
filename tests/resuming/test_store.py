"""The folder of checkpoints: pruning, damage and format versions."""

import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest

from sb3_ext import UsageError, learn_resumably
from sb3_ext.resuming.store import Checkpoint, Store
from tests.support.algorithms import DOUBLE_DQN, DUAL_CLIP
from tests.support.registered import Paying

HEADER = {"format": 1, "timesteps": 9, "finished": False, "settings": {}, "conditions": {}}


@pytest.mark.quick
def test_old_checkpoints_are_pruned_and_hold_only_the_filled_rows():
    learn_resumably(DOUBLE_DQN.make(Paying(), buffer_size=10**6), 12, "checkpoints", checkpoint_interval=0)
    paths = Store(Path("checkpoints")).paths()
    assert [path.name for path in paths] == ["step-11.ckpt", "step-12.ckpt"]
    assert paths[-1].stat().st_size < 100_000


def test_no_changed_byte_of_a_checkpoint_goes_unnoticed():
    model, store = DOUBLE_DQN.make(Paying(), buffer_size=20).learn(9), Store(Path("checkpoints"))
    store.write(Checkpoint(HEADER, {"replay": model.replay_buffer}))
    (path,) = store.paths()
    whole, refused = path.read_bytes(), 0
    for position in range(0, len(whole), 3):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 0x55]) + whole[position + 1 :])
        if (checkpoint := store.newest()) is None:
            refused += 1
        else:  # The byte does not matter, as in a date.
            assert checkpoint.header == HEADER
            np.testing.assert_array_equal(checkpoint.state["replay"].observations, model.replay_buffer.observations)
    assert refused > len(whole) / 4


@pytest.mark.quick
def test_a_newer_format_is_refused_and_kept():
    Path("checkpoints").mkdir()
    with zipfile.ZipFile("checkpoints/step-5.ckpt", "w") as archive:
        archive.writestr("header.json", json.dumps({"format": 2}))
    with pytest.raises(UsageError, match="Upgrade sb3-ext"):
        learn_resumably(DUAL_CLIP.make(), 16, "checkpoints")
    assert Path("checkpoints/step-5.ckpt").exists()


@pytest.mark.parametrize(
    "text",
    ['{"format": 1}', "{}", "[]", "{", json.dumps(HEADER | {"format": "1"}), json.dumps(HEADER | {"settings": None})],
)
def test_a_header_with_fields_missing_is_damage(text, caplog):
    (folder := Path("checkpoints")).mkdir()
    with zipfile.ZipFile(folder / "step-5.ckpt", "w") as archive:
        archive.writestr("header.json", text)
        archive.writestr("state.pkl", pickle.dumps({}))
    assert Store(folder).newest() is None
    assert "step-5.ckpt is damaged (header.json must give" in caplog.text
    assert (folder / "step-5.damaged").exists()
