"""Batches that mix the expert's transitions with the agent's."""

import numpy as np
import pytest

from sb3_ext.demonstrations import batches
from tests.support.algorithms import DQFD


@pytest.mark.quick
def test_priorities_or_the_ratio_set_the_mix():
    model = DQFD.make(pretrain_steps=0, learning_starts=99, prioritized_replay_alpha=1).learn(8)
    expert, own = model._sampler.expert_buffer(), model.replay_buffer
    expert.update_priorities(np.arange(24), np.zeros(24))
    own.update_priorities(np.arange(8), np.full(8, 2 - 1e-3))
    expert.beta = own.beta = 1
    _, slots, importance = batches.draw(expert, own, 20_000, None)
    assert len(slots[0]) / 20_000 == pytest.approx(24 / (24 + 2 * 8), abs=0.015)
    assert (importance[0], importance[-1]) == (1, pytest.approx(0.5))
    _, slots, importance = batches.draw(expert, own, 100, 0.25)
    assert (len(slots[0]), set(importance)) == (25, {1})
