"""The fused backend reads internals of NumPy and torch, and leaves the model to torch if they change."""

from unittest.mock import Mock

import numpy as np
import pytest
from numba.core.errors import TypingError
from torch.nn.modules import module as torch_module

from sb3_ext.fused import slots
from tests.support.algorithms import HUBER_TD3, assert_identical, weights

pytestmark = pytest.mark.quick


class OtherDraws(np.random.RandomState):
    def randint(self, *given):
        return super().randint(*given)[::-1]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda patch: patch.setattr(np.random, "RandomState", OtherDraws), "draws random integers in another way"),
        (lambda patch: patch.delattr(np.random, "get_bit_generator"), "get_bit_generator"),
        (lambda patch: patch.setattr(np.random, "get_bit_generator", object), "ctypes"),
        (lambda patch: patch.delattr(torch_module, "_global_backward_pre_hooks"), "_global_backward_pre_hooks"),
        (lambda patch: patch.setattr(slots, "_draw", Mock(side_effect=TypingError("no lowering"))), "no lowering"),
    ],
    ids=["other draws", "no generator", "no ctypes", "no hook registry", "does not compile"],
)
def test_changed_internals_leave_the_model_on_torch(change, reason, monkeypatch):
    model = HUBER_TD3.make()
    with monkeypatch.context() as patch:
        change(patch)
        assert model.active_backend == "torch"
        assert reason in model.backend_reason
        with pytest.raises(ValueError, match=reason):
            HUBER_TD3.make(backend="fused")
    assert model.active_backend == "fused"


def test_an_engine_that_fails_to_build_is_reported_once(monkeypatch, caplog):
    monkeypatch.delattr(np.random, "get_bit_generator")
    model = HUBER_TD3.make().learn(12).learn(12)
    (notice,) = caplog.messages
    assert notice.startswith(f"HuberTD3 uses the torch backend, because {model.backend_reason}. To use")


def test_a_model_trains_as_on_torch_when_numpy_draws_otherwise(monkeypatch):
    monkeypatch.setattr(np.random, "RandomState", OtherDraws)
    assert_identical(*(weights(HUBER_TD3.make(backend=backend).learn(20)) for backend in ("auto", "torch")))


def test_the_check_leaves_the_global_generator_alone():
    HUBER_TD3.make(backend="fused")  # This compiles the kernel.
    before = np.random.get_state()
    slots.require_numpys_draws()
    np.testing.assert_equal(np.random.get_state(), before)
