"""The fused backend never runs another loss than the one that is written."""

import ast
import functools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import sb3_ext
from sb3_ext.algorithms import td3
from sb3_ext.buffers import adapter
from sb3_ext.functional import categorical, critics, policy_gradient
from sb3_ext.fused.guards import digests
from sb3_ext.loops.on_policy import OnPolicyLoop
from sb3_ext.policies.noisy import NoisyLinear
from tests.support.algorithms import (
    DQFD,
    DUAL_CLIP,
    HUBER_SAC,
    HUBER_TD3,
    RAINBOW,
    SUBJECTS,
    assert_identical,
    distance,
    weights,
)
from tests.support.digests import present_digests

quick = pytest.mark.quick


@quick
def test_the_record_is_current():
    assert present_digests() == digests.recorded(), "Run `make digests`."


def doubled(function):
    return functools.wraps(function)(lambda *given, **named: 2 * function(*given, **named))


@quick
@pytest.mark.parametrize(
    ("subject", "holder", "name", "change"),
    [
        (DUAL_CLIP, policy_gradient, "dual_clip_objective", doubled),
        (DUAL_CLIP, OnPolicyLoop, "_advantages", doubled),
        (HUBER_TD3, td3, "bootstrapped_target", doubled),
        (HUBER_TD3, td3, "smallest", lambda _: lambda values: td3.stacked(values)[0]),
        (HUBER_SAC, critics, "huber", doubled),
        (HUBER_TD3, adapter, "draw_batch", lambda draw: lambda buffer, size, *_, **__: draw(buffer, size, 0, None)),
        (RAINBOW, NoisyLinear, "forward", doubled),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_replaced_function_trains_on_torch_and_says_why(subject, holder, name, change, monkeypatch, caplog):
    before = weights(subject.make(backend="torch").learn(32))
    monkeypatch.setattr(holder, name, change(getattr(holder, name)))
    model = subject.make().learn(32)
    assert_identical(weights(model), weights(subject.make(backend="torch").learn(32)))
    assert distance(weights(model), before) > 0
    assert name in model.learn(1).backend_reason
    assert caplog.messages == [f"{subject} uses the torch backend, because {model.backend_reason}."]
    with pytest.raises(ValueError, match=f"backend='fused' cannot be used: .*{name}"):
        subject.make(backend="fused")


@quick
def test_a_changed_constant_stops_only_the_engines_that_use_it(monkeypatch):
    monkeypatch.setattr(categorical, "EDGE_TOLERANCE", 0.5)
    assert "functional.categorical.EDGE_TOLERANCE differs" in RAINBOW.make().backend_reason
    assert HUBER_TD3.make().active_backend == "fused"


@quick
@pytest.mark.parametrize(
    ("subject", "name"),
    [
        *((subject, "_losses" if subject.on_policy else "_update") for subject in [*SUBJECTS, DQFD]),
        (DUAL_CLIP, "_minibatches"),
        (DQFD, "_targets"),
        (RAINBOW, "_choose"),
    ],
    ids=str,
)
def test_an_override_inside_the_package_is_called(subject, name):
    module = {"__name__": "sb3_ext.algorithms.variant", "Base": subject.cls, "calls": []}
    method = f"def {name}(self, *given): return calls.append(1) or super().{name}(*given)"
    exec(f"class Variant(Base):\n    {method}", module)
    assert subject.make(cls=module["Variant"]).learn(16).backend_reason == f"Variant.{name} is overridden"
    assert module["calls"]


@quick
def test_a_subclass_that_leaves_the_update_alone_stays_fused():
    class Mine(HUBER_SAC.cls):
        def _entropy_target(self):  # The engine calls this method itself.
            return -5.0

    assert HUBER_SAC.make(cls=Mine).active_backend == "fused"


def syntax(source):
    return digests._canonical(ast.parse(source).body[0], [])


@quick
@pytest.mark.parametrize(
    ("edit", "counts"),
    [
        ('def f(x, y=1):\n    """Words."""\n    return x*y  # Why.', False),
        ("def f(x: int, y: float = 1) -> float:\r\n    return (\r\n        x * y\r\n    )", False),
        ("def f(x, y=1): return y * x", True),
        ("def f(x, y=1.0): return x * y", True),
        ("def f(x, y=0): return x * y", True),
        ("def f(x, y=None): return x * y", True),
        ("def f(x, y=1): return x / y", True),
        ("def f(x, y=1): return -x * y", True),
        ("@no_grad()\ndef f(x, y=1): return x * y", True),
    ],
)
def test_only_code_counts(edit, counts):
    assert (syntax(edit) != syntax("def f(x, y=1): return x * y")) == counts


PROGRAM = """
import json, sb3_ext
assert "site" in sb3_ext.__file__
def trained(cls, env, **options):
    model = cls("MlpPolicy", env, seed=0, **options).learn(16)
    return [model.backend_reason, sum(weight.abs().sum().item() for weight in model.policy.parameters())]
ppo = {each: trained(sb3_ext.DualClipPPO, "CartPole-v1", n_steps=16, batch_size=8, backend=each) for each in %r}
print(json.dumps([ppo, sb3_ext.ReturnNormA2C("MlpPolicy", "CartPole-v1").active_backend]))
"""


def test_an_edited_copy_of_the_package():
    shutil.copytree(Path(sb3_ext.__file__).parent, "site/sb3_ext")  # The copy keeps the compiled kernels valid.
    module = Path("site/sb3_ext/functional/policy_gradient.py")

    def run(*backends):
        environment = os.environ | {"PYTHONPATH": "site"}
        done = subprocess.run([sys.executable, "-c", PROGRAM % (backends,)], env=environment, capture_output=True)
        assert done.returncode == 0, done.stderr
        return *json.loads(done.stdout), done.stderr.decode()

    for path in [module, Path("site/sb3_ext/algorithms/ppo.py"), Path("site/sb3_ext/fused/guards/digests.json")]:
        comment = "# A comment.\n\n" * (path.suffix == ".py")
        path.write_text(comment + path.read_text().replace('    """', '    """Ré-worded. ', 1), "utf-8", newline="\r\n")
    before, _, _ = run("fused", "torch")

    tree = ast.parse(module.read_bytes())
    (objective,) = (node for node in tree.body if getattr(node, "name", "") == "dual_clip_objective")
    advantages = objective.args.args[1].arg
    objective.body.insert(0, ast.parse(f"{advantages} = -{advantages}").body[0])
    module.write_text(ast.unparse(tree), "utf-8")
    after, other_backend, printed = run("auto", "torch")
    reason, total = after["auto"]
    assert total == after["torch"][1] != before["torch"][1]
    assert "sb3_ext.functional.policy_gradient.dual_clip_objective differs" in reason
    assert printed.count(reason) == 1
    assert other_backend == "fused"


@quick
def test_code_without_source_runs_on_torch(monkeypatch):
    code = policy_gradient.dual_clip_objective.__code__.replace(co_filename="absent.py", co_firstlineno=9999)
    monkeypatch.setattr(policy_gradient.dual_clip_objective, "__code__", code)
    assert "the source of dual_clip_objective in absent.py is missing" in DUAL_CLIP.make().backend_reason
