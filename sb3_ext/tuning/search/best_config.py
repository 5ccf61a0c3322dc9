"""Writing the config of a trial to a file, with the arrays that it names."""

import re
import zlib
from collections.abc import Iterable
from pathlib import Path

from sb3_ext._errors import UsageError
from sb3_ext._files import atomic_write, write_text
from sb3_ext.config.arrays import FILE_NAME, REFERENCE
from sb3_ext.config.yaml_io import to_yaml

_REFERENCE = re.compile(rf'{REFERENCE}: "?({FILE_NAME.pattern})"?$', re.MULTILINE)
_MARK = "# tune wrote this file, and replaces it unless it has been edited. Checksum: {:08x}\n"


def find_arrays(config: str, folders: Iterable[Path]) -> dict[str, Path]:
    """A study holds no data. The runs of its trials do, beside their configs."""
    paths, folders = {}, list(folders)
    for name in _REFERENCE.findall(config):
        if (path := next((path for folder in folders for path in folder.glob(f"*/*/{name}")), None)) is None:
            raise UsageError(f"The config needs the array {name}, and no run in {folders[0]} has it. Give --runs.")
        paths[name] = path
    return paths


def with_array_paths(config: str, arrays: dict[str, Path]) -> str:
    """Return a config that finds its arrays wherever it is saved."""
    return _REFERENCE.sub(lambda match: to_yaml({REFERENCE: str(arrays[match[1]])}).rstrip("\n"), config)


def write_config(path: Path, config: str, arrays: dict[str, Path]) -> None:
    write_text(path, config)
    for name, source in arrays.items():
        with atomic_write(path.parent / name) as stream:
            stream.write(source.read_bytes())


def write_unless_edited(path: Path, config: str, arrays: dict[str, Path]) -> bool:
    """Write the config, unless the file exists and is not as this function left it. Return whether it was written."""
    if path.exists():
        mark, _, rest = path.read_bytes().partition(b"\n")
        if mark + b"\n" != _MARK.format(zlib.crc32(rest)).encode():
            return False
    write_config(path, _MARK.format(zlib.crc32(config.encode())) + config, arrays)
    return True
