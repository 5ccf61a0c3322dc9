"""A bundle's folder on this machine: it appears whole, and never costs the user a file."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sb3_ext._errors import UsageError
from sb3_ext._files import draft_of
from sb3_ext.config.config import Config
from sb3_ext.runs.bundles.manifest import CONFIG, MANIFEST, WEIGHTS, Checksum, Manifest, read_manifest


def require_replaceable(folder: Path, *, only_pulled: bool = False) -> None:
    """It may be absent, empty, or a bundle in which nothing was changed or added.

    :param only_pulled: spare that of a dry run, which may be a model's only copy
    """
    if folder.exists() and not (folder.is_dir() and not folder.samefile(".") and _is_spare(folder, only_pulled)):
        earlier = "pull" if only_pulled else "bundle"
        raise UsageError(f"{folder} already exists, and is not an untouched {earlier}. Choose another folder.")


def _is_spare(folder: Path, only_pulled: bool) -> bool:
    paths = list(folder.iterdir())
    try:
        manifest = read_manifest(folder / MANIFEST, MANIFEST)
    except UsageError:
        return not paths
    if only_pulled and manifest.pulled_from is None:
        return False
    files = manifest.files
    return all(path.name in files and files[path.name].fits(path) for path in paths if path.name != MANIFEST)


def seal(folder: Path, manifest: Manifest, config: Config, weights: bytes) -> None:
    """Write what every bundle has, and last the manifest, with the checksums of all that is there."""
    (folder / WEIGHTS).write_bytes(weights)
    (folder / CONFIG).write_bytes(config.to_yaml().encode())
    files = {path.name: Checksum.of(path.read_bytes()) for path in sorted(folder.iterdir())}
    (folder / MANIFEST).write_bytes(manifest.model_copy(update={"files": files}).to_json())


@contextmanager
def becoming(folder: Path) -> Iterator[Path]:
    """An empty draft, which takes the folder's place when the block ends without an error."""
    target = folder.resolve()
    draft, earlier = draft_of(target), draft_of(target)
    try:
        draft.mkdir(parents=True)
    except OSError as error:
        raise UsageError(f"Cannot make {folder}: {error.strerror}.") from None
    try:
        yield draft
        require_replaceable(folder)  # Again, since the block may have taken minutes.
        if target.exists():
            target.rename(earlier)
        draft.rename(target)
    finally:
        if earlier.exists() and not target.exists():
            earlier.rename(target)
        for leftover in (draft, earlier):
            shutil.rmtree(leftover, ignore_errors=True)
