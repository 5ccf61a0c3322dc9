"""Training through RL Zoo itself. It patches Gymnasium when it is imported, so it gets processes of its own."""

import re
import runpy
import sys
from pathlib import Path

import pytest
import yaml

from sb3_ext import DualClipPPO, Rainbow
from sb3_ext.config.catalogue import shipped_document
from sb3_ext.config.registry import OURS
from tests.support.processes import Process


def _zoo(*lines):
    for line in lines:
        sys.argv = ["zoo", *line.split()]
        runpy.run_module("sb3_ext.zoo", run_name="__main__")


def test_the_zoo_trains_replays_and_tunes_our_classes():
    ours = "dual_clip: 2.5, learning_rate: lin_0.003_0.001, value_clip: lin_0.4"
    Path("mine.yml").write_text(f"CartPole-v1: {{policy: MlpPolicy, n_timesteps: 64, n_steps: 32, {ours}}}")
    manual = (Path(__file__).parents[1] / "docs/zoo.md").read_text()
    train, enjoy = re.findall(r"^python -m sb3_ext.zoo ([^#\n]*)", manual, re.MULTILINE)
    process = Process(
        _zoo,
        f"{train} --conf mine.yml --seed 0",
        f"{enjoy} -n 30 --no-render",
        "train --algo dual-clip-ppo --env CartPole-v1 -conf mine.yml --seed 0 -optimize --n-trials 1 --no-optim-plots",
        "train --algo rainbow --env CartPole-v1 -n 1100 --seed 0",
    )
    assert process.wait() == 0, process.err
    ppo = DualClipPPO.load("logs/dual-clip-ppo/CartPole-v1_1/CartPole-v1.zip")
    assert (ppo.dual_clip, ppo.num_timesteps, ppo._n_updates) == (2.5, 64, 20)
    assert (ppo.lr_schedule(0.5), ppo.value_clip(0.5)) == pytest.approx((0.002, 0.2))
    assert Rainbow.load("logs/rainbow/CartPole-v1_1/CartPole-v1.zip")._n_updates == 25
    assert "Number of finished trials" in process.out


@pytest.mark.quick
def test_every_shipped_entry_holds_what_the_zoo_needs():
    for algorithm in OURS:
        document = shipped_document(algorithm)
        assert yaml.safe_load(Path(document.source).read_text()) == document.data
        assert all({"policy", "n_timesteps"} <= entry.keys() for entry in document.data.values())
