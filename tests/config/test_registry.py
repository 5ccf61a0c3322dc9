"""Every algorithm can be found by its name."""

import pytest

from sb3_ext.config.registry import ALGORITHMS, OURS, find_algorithm
from tests.support.algorithms import EVERY_CLASS


@pytest.mark.quick
def test_every_class_has_a_name_in_any_spelling():
    assert {algorithm.class_name for algorithm in OURS} == {str(subject) for subject in EVERY_CLASS}
    assert len({find_algorithm(name) for name in ("dual-clip-ppo", "dual_clip_ppo", "DualClipPPO")}) == 1
    assert find_algorithm("ppo_lstm") == find_algorithm("RecurrentPPO")


@pytest.mark.quick
@pytest.mark.parametrize("package", ["stable_baselines3", "sb3_contrib"])
def test_every_algorithm_of_sb3_is_a_baseline(package):
    exported = [getattr(__import__(package), name) for name in __import__(package).__all__]
    classes = {cls for cls in exported if hasattr(cls, "learn")}
    assert classes == {algorithm.load_class() for algorithm in ALGORITHMS if algorithm.package == package}
