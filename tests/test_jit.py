"""The cache of compiled kernels."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import sb3_ext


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
