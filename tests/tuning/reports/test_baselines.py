"""Choosing each method's baseline."""

import pytest

from sb3_ext.tuning.reports.baselines import pair_with_baselines
from sb3_ext.tuning.reports.results_csv import Method

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (None, "x/b>x/a y/b>y/a"),
        ("b", "x/a>x/b y/a>y/b"),
        ("y", "x/a>y/a x/b>y/b"),
        ("y/a", "x/a>y/a x/b>y/a y/b>y/a"),
    ],
)
def test_baselines(name, expected):
    pairs = pair_with_baselines([Method(algorithm, variant) for algorithm in "xy" for variant in "ab"], name)
    assert " ".join(f"{each}>{baseline}" for each, baseline in pairs.items()) == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (None, {2: 0, 3: 1}),
        ("b", {0: 2, 1: 3}),
        ("net.arch=[8,8]", {0: 1, 2: 3}),
        ("b,net.arch=[8]", {0: 2, 1: 2, 3: 2}),
    ],
)
def test_a_part_of_a_variant_as_the_baseline_compares_like_with_like(name, expected):
    variants = [f"{named},net.arch={arch}" for named in "ab" for arch in ("[8]", "[8,8]")]
    pairs = pair_with_baselines([Method(algorithm, variant) for algorithm in "xy" for variant in variants], name)
    assert pairs == {
        Method(algorithm, variants[each]): Method(algorithm, variants[baseline])
        for algorithm in "xy"
        for each, baseline in expected.items()
    }


def test_a_part_that_all_variants_share_is_not_the_default_baseline():
    first, second = Method("x", "a,n=1"), Method("x", "a,n=2")
    assert pair_with_baselines([first, second], None) == {second: first}


def test_without_variants_the_first_algorithm_is_the_baseline():
    first, second = Method("x", ""), Method("y", "")
    assert pair_with_baselines([first, second], None) == {second: first}
