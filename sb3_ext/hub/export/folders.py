"""Writing a bundle's folder. It appears complete or not at all, and never replaces a file of the user's."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sb3_ext._errors import UsageError
from sb3_ext._files import temp_path_for
from sb3_ext.config.arrays import write_arrays
from sb3_ext.hub.export.bundling import Bundle
from sb3_ext.runs.bundles.manifest import CONFIG, MANIFEST, WEIGHTS, Checksum, encode_manifest, read_manifest

logger = logging.getLogger("sb3_ext")


def require_replaceable(folder: Path, *, only_pulled: bool = False) -> None:
    """Raise unless the folder is absent, is empty, or is a bundle in which nothing was changed or added.

    :param only_pulled: also refuse the bundle of a dry run, which may be a model's only copy
    """
    if folder.exists() and not (folder.is_dir() and not folder.samefile(".") and _is_replaceable(folder, only_pulled)):
        kind = "pull" if only_pulled else "bundle"
        raise UsageError(f"{folder} already exists, and is not an untouched {kind}. Choose another folder.")


def _is_replaceable(folder: Path, only_pulled: bool) -> bool:
    paths = list(folder.iterdir())
    try:
        manifest = read_manifest(folder / MANIFEST, MANIFEST)
    except UsageError:
        return not paths
    if only_pulled and manifest.pulled_from is None:
        return False
    files = manifest.files
    return all(path.name in files and files[path.name].matches(path) for path in paths if path.name != MANIFEST)


def write_bundle(folder: Path, bundle: Bundle, *, with_arrays: bool) -> None:
    """Write the weights and the config, and last the manifest, with a checksum for every file in the folder."""
    (folder / WEIGHTS).write_bytes(bundle.weights)
    config = bundle.agent._config
    # Training from the file would import a wrapper that is not trusted.
    wrappers = [call for call in config.settings.env_wrapper if call.keys() <= (config.classes or {}).keys()]
    if wrappers != config.settings.env_wrapper:
        logger.warning("%s leaves out the author's wrappers of the env, which are not available here.", CONFIG)
    (folder / CONFIG).write_bytes(config.with_settings(env_wrapper=wrappers).to_yaml().encode())
    write_arrays((each for each in config.arrays().values() if with_arrays and each.problem is None), folder)
    files = {path.name: Checksum.of(path.read_bytes()) for path in sorted(folder.iterdir())}
    (folder / MANIFEST).write_bytes(encode_manifest(bundle.manifest.model_copy(update={"files": files})))


@contextmanager
def replacing_folder(folder: Path) -> Iterator[Path]:
    """Yield an empty draft folder, which takes the place of ``folder`` if the block ends without an error."""
    target = folder.resolve()
    draft, backup = temp_path_for(target), temp_path_for(target)
    try:
        draft.mkdir(parents=True)
    except OSError as error:
        raise UsageError(f"Cannot make {folder}: {error.strerror}.") from None
    try:
        yield draft
        require_replaceable(folder)  # Check again, since the block may have taken minutes.
        if target.exists():  # Even an empty folder is moved away, since Windows cannot rename onto one.
            target.rename(backup)
        draft.rename(target)
    finally:
        if backup.exists() and not target.exists():
            backup.rename(target)
        for leftover in (draft, backup):
            shutil.rmtree(leftover, ignore_errors=True)
