"""The cache of compiled kernels."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest

import sb3_ext
from sb3_ext._jit import _compile


def test_the_cache_serves_other_shapes_from_a_read_only_install_and_survives_damage(tmp_path):
    shutil.copytree(Path(sb3_ext.__file__).parent, "site/sb3_ext", ignore=shutil.ignore_patterns("__pycache__"))
    for package in Path("site").rglob("__init__.py"):
        package.with_name("__pycache__").touch()  # Not a folder, so not writable even for root.
    environment = {**os.environ, "PYTHONPATH": "site", "XDG_CACHE_HOME": str(tmp_path / "cache")}
    environment.pop("NUMBA_CACHE_DIR", None)

    def compiles(widths):
        program = f"""import sb3_ext
assert 'site' in sb3_ext.__file__
options = dict(backend='fused', learning_starts=1, policy_kwargs=dict(net_arch={widths}))
sb3_ext.HuberTD3('MlpPolicy', 'Pendulum-v1', **options).learn(5)"""
        done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stderr.count("compiling CPU kernels")

    assert compiles([8]) == 1
    assert compiles([5, 7, 3]) == 0
    if sys.platform == "linux":  # Elsewhere the user's cache folder cannot be moved.
        (index,) = Path("cache").rglob("*polyak*.nbi")
        index.write_bytes(index.read_bytes()[:40])
        assert compiles([8]) == 1


@pytest.fixture
def run_kernel(monkeypatch):
    """Calls a kernel as a new process would, checks its result, and returns whether it had to be compiled."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(Path("cache").resolve()))
    Path("sums.py").write_text("def double(x):\n    return 2 * x\n\n\ndef triple(x):\n    return 3 * x\n")
    spec = importlib.util.spec_from_file_location("sums", Path("sums.py").resolve())
    monkeypatch.setitem(sys.modules, "sums", module := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(module)

    def run(name="double", signature="int64(int64)"):
        _compile(dispatcher := numba.njit(function := getattr(module, name)), signature)
        dispatcher.disable_compile()
        assert dispatcher(7) == function(7)
        assert dispatcher.signatures == [numba.core.sigutils.normalize_signature(signature)[0]]
        return bool(dispatcher.stats.cache_misses)

    return run


@pytest.mark.quick
@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_cache_file_is_never_used_and_is_written_again(run_kernel, suffix):
    assert [run_kernel("double"), run_kernel("triple"), run_kernel("double")] == [True, True, False]
    path, other = sorted(Path("cache").rglob(f"*.{suffix}"))
    size = len(whole := path.read_bytes())
    zeroed = [(whole[:start] + bytes(512) + whole[start + 512 :])[:size] for start in (0, size // 8, size // 2)]
    for damaged in (*zeroed, whole[:-1], whole[: size // 2], b"", other.read_bytes()):
        path.write_bytes(damaged)
        assert [run_kernel(), run_kernel()] == [True, False]


def test_a_whole_file_that_a_racing_process_wrote_for_another_target_is_not_used(run_kernel):
    run_kernel()
    (index,) = Path("cache").rglob("*.nbi")
    first = index.read_bytes()
    index.unlink()  # The other process saw no index either, and so takes the same name for its data.
    run_kernel(signature="float64(float64)")
    index.write_bytes(first)
    assert [run_kernel(), run_kernel()] == [True, False]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_cache_file_that_can_be_neither_read_nor_replaced_only_costs_time(run_kernel, suffix):
    run_kernel()
    (path,) = Path("cache").rglob(f"*.{suffix}")
    path.unlink()
    path.mkdir()  # Permissions would not stop root.
    assert [run_kernel(), run_kernel()] == [True, True]
