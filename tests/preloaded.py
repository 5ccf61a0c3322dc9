"""What the server behind ``tests.processes`` does once, so that no child has to."""

import torch

import sb3_ext.cli
import sb3_ext.runs.training
import sb3_ext.tuning.sweeping
import sb3_ext.tuning.tuner
import sb3_ext.tuning.worker
from tests.support import SUBJECTS

torch.set_num_threads(1)
for subject in SUBJECTS:
    subject.make()._twin()  # Loads its kernels.
sb3_ext.runs.list_configs()
