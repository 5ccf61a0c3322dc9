"""The fused backend never runs another loss than the one that is written."""

import ast
import functools
import inspect
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from gymnasium import spaces

import sb3_ext
from sb3_ext.algorithms import td3
from sb3_ext.buffers import adapter
from sb3_ext.features.rnd import RND, OnPolicyRND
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
from tests.support.envs import MIXED, TORQUE, Restricted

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
    (notice,) = caplog.messages
    assert notice.startswith(f"{subject} uses the torch backend, because {model.backend_reason}. To use")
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
        (RAINBOW, "_predict"),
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
        ("def f(x, y=1):\n    pass\n    return x * y", False),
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
@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (lambda text: "# A comment.\n" + text.replace('    """', '    """Reworded. '), "plain MLPs"),
        (lambda text: text.replace("torch.min", "torch.max"), "dual_clip_objective is missing, or is not the code"),
        (lambda text: text + "(", "is missing, or is not the code"),
        (Mock(side_effect=OSError), "is missing, or is not the code"),
    ],
    ids=["comments", "code", "syntax error", "no source"],
)
def test_a_file_that_changes_after_its_import_counts_only_if_it_is_the_running_code(edit, reason, monkeypatch):
    read = inspect.getsource
    monkeypatch.setattr(inspect, "getsource", lambda each: edit(read(each)) if each is policy_gradient else read(each))
    digests._parse.cache_clear()
    assert reason in DUAL_CLIP.make().backend_reason


@quick
@pytest.mark.parametrize("way", ["subclass", "instance"])
def test_an_override_on_a_part_trains_on_torch(way):
    model = DUAL_CLIP.make(rnd_coef=1.0).learn(16)
    if way == "subclass":
        model._rnd.__class__ = type("OnPolicyRND", (OnPolicyRND,), {"add_value_loss": RND.build})
    else:
        model._rnd.add_value_loss = RND.build
    assert model.backend_reason == "OnPolicyRND.add_value_loss is overridden"


@quick
def test_a_users_class_may_have_the_name_and_the_module_name_of_ours():
    assert DUAL_CLIP.make(cls=type("DualClipPPO", (DUAL_CLIP.cls,), {"__module__": "ppo"})).active_backend == "fused"


def functions_called(subject, backend, env, options):
    """Return the code of each of our functions that training and predicting call."""
    model, called = subject.make(env(), backend=backend, **options), set()
    model.learn(1)
    sys.setprofile(lambda frame, event, _: event == "call" and called.add(frame.f_code))
    try:
        model.learn(48)
        masks = {"action_masks": np.ones(model.action_space.n)} if model.use_action_masks else {}
        model.predict(model.observation_space.sample(), **masks)
    finally:
        sys.setprofile(None)
    package = str(Path(sb3_ext.__file__).parent)
    return {code for code in called if code.co_filename.startswith(package) and not code.co_name.startswith("<")}


@pytest.mark.parametrize("subject", [*SUBJECTS, DQFD], ids=str)
def test_whatever_only_the_torch_backend_runs_has_a_digest(subject, monkeypatch):
    digested, parse = set(), digests._parse

    def recording(code, module):
        digested.update([code, *(each for each in code.co_consts if inspect.iscode(each))])
        return parse(code, module)

    monkeypatch.setattr(digests, "_parse", recording)
    known, missing = subject.cls._options(), set()
    features = {"rnd_coef": 1.0, "normalize_returns": True, "noisy": True, "dueling": True, "prioritized_replay": True}
    cases = [
        (subject.env, {}),
        (lambda: subject.env(spaces.Discrete(4, start=2)), {}),
        (lambda: subject.env(MIXED), {}),
    ]
    cases += [(subject.env, {name: value}) for name, value in features.items() if name in known]
    cases += [(subject.env, {"n_steps": 3})] * (not subject.on_policy)
    cases += [(lambda: subject.env(action_space=TORQUE), {})] * subject.on_policy
    cases += [(Restricted, {"use_action_masks": True})] * ("use_action_masks" in known)
    for case in cases:
        missing |= functions_called(subject, "torch", *case) - functions_called(subject, "fused", *case)
    # Two only check that a custom policy obeyed the masks, and two drop the autograd graph after the updates.
    harmless = {"require_obeyed", "actions_to_network", "detach_distributions", "_detach"}
    assert {code.co_name for code in missing - digested} <= harmless
