"""What the server behind ``tests.support.processes`` does once, so that no child has to."""

import tempfile

import torch

import sb3_ext.cli
import sb3_ext.runs.launching
import sb3_ext.tuning.sweeps.runner
from tests.support.algorithms import SUBJECTS

torch.set_num_threads(1)
for subject in SUBJECTS:
    subject.make()._fused_engine()  # Loads its kernels.
sb3_ext.runs.list_configs()
with tempfile.TemporaryDirectory() as scratch:  # A first trial imports much, and fills SQLAlchemy's caches.
    places = {"storage": f"sqlite:///{scratch}/study.db", "out": scratch, "best_config": None}
    sb3_ext.tuning.tune("return-norm-a2c", "CartPole-v1", trials=1, timesteps=1, episodes=1, seed=0, **places)
