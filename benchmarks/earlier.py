"""The package as it was at an earlier commit, which workers run as a peer."""

import io
import os
import subprocess
import tempfile
import zipfile
from pathlib import Path

RELEASE = "fd9f474"
_ROOT = Path(__file__).parent.parent


def _git(*arguments: str) -> bytes:
    return subprocess.run(["git", *arguments], cwd=_ROOT, stdout=subprocess.PIPE, check=True).stdout


def export(commit: str) -> Path:
    """Return a folder that holds the commit's ``sb3_ext``. It is kept, so that its kernels are compiled only once."""
    full_hash = _git("rev-parse", "--verify", "--end-of-options", f"{commit}^{{commit}}").decode().strip()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sb3-ext-benchmarks"
    folder = cache / full_hash
    if not (folder / "sb3_ext").exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:  # An interrupted export must not pass for a whole one.
            zipfile.ZipFile(io.BytesIO(_git("archive", "--format=zip", full_hash, "sb3_ext"))).extractall(scratch)
            Path(scratch, "sb3_ext").rename(folder / "sb3_ext")
    return folder
