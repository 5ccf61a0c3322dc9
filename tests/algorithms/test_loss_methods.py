"""The public methods through which a subclass changes a loss."""

import inspect

import pytest
import torch

from tests.support import ROOT
from tests.support.algorithms import EVERY_CLASS, assert_identical, logs, weights

CASES = [(subject, name) for subject in EVERY_CLASS for name in dir(subject.cls) if name.startswith("compute_")]
LOGGED = {
    "compute_policy_loss": ("policy_loss", "policy_gradient_loss"),
    "compute_value_loss": ("value_loss",),
    "compute_actor_loss": ("actor_loss",),
    "compute_critic_loss": ("critic_loss", "one_step_loss", "loss"),
}


def overriding(subject, name, change):
    def method(self, *args):
        return change(getattr(subject.cls, name)(self, *args), *args)

    return type("Mine", (subject.cls,), {name: method})


@pytest.mark.quick
@pytest.mark.parametrize(("subject", "name"), CASES, ids=str)
def test_an_override_is_what_is_minimised_and_it_runs_on_torch(subject, name):
    plain = subject.make(backend="torch").learn(32)
    same = subject.make(cls=overriding(subject, name, lambda loss, *_: loss)).learn(32)
    assert same.active_backend == "torch"
    assert name in same.backend_reason or not subject.has_engine
    assert_identical(weights(same), weights(plain))

    flat = subject.make(cls=overriding(subject, name, lambda loss, *_: 0 * loss + 7)).learn(32)
    assert next(logs(flat)[f"train/{key}"] for key in LOGGED[name] if f"train/{key}" in logs(flat)) == 7
    assert any(not torch.equal(each, weights(plain)[key]) for key, each in weights(flat).items())


@pytest.mark.quick
def test_every_class_has_them_and_the_manual_has_each_signature():
    assert {str(subject) for subject, _ in CASES} == set(map(str, EVERY_CLASS))
    manual = (ROOT / "docs/losses.md").read_text()
    for subject, name in CASES:
        parameters = list(inspect.signature(getattr(subject.cls, name)).parameters)[1:]
        assert f"`{name}({', '.join(parameters)})`" in manual
