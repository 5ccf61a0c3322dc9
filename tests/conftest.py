import hypothesis
import numpy as np
import pytest
import torch

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
hypothesis.settings.load_profile("seeded")
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def _seeded_and_in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SB3_LOGDIR", str(tmp_path / "logs"))
    np.random.seed(0)
    torch.manual_seed(0)


@pytest.fixture(params=["torch", "fused"])
def backend(request):
    return request.param
