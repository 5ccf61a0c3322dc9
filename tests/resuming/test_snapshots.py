"""A checkpoint holds the state of the user's callbacks."""

from collections import defaultdict

import pytest

from sb3_ext import learn_resumably
from tests.support.algorithms import DOUBLE_DQN, DUAL_CLIP, Calling
from tests.support.registered import Annealing, Paying
from tests.support.resuming import assert_resumes_exactly, classic, interrupting


@pytest.mark.quick
@pytest.mark.parametrize("subject", [DUAL_CLIP, DOUBLE_DQN], ids=str)
def test_a_callbacks_own_state_and_its_changes_to_the_model(subject):
    resumed, unbroken = assert_resumes_exactly(lambda: subject.make(classic(subject)), lambda: [Annealing(15)])
    assert resumed.gamma == unbroken.gamma < 0.99


@pytest.mark.quick
def test_a_callbacks_defaultdict_need_not_be_picklable():
    def counting():
        callback = Calling(lambda self: not self.counts.update(steps=self.counts["steps"] + 1))
        callback.counts = defaultdict(lambda: 100)
        callback.nested = [defaultdict(lambda: 0)]
        return callback

    with pytest.raises(KeyboardInterrupt):
        learn_resumably(interrupting(DUAL_CLIP.make(Paying()), 5), 32, "checkpoints", counting())
    learn_resumably(DUAL_CLIP.make(Paying()), 32, "checkpoints", callback := counting())
    assert callback.counts == {"steps": 132}
