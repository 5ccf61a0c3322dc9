"""The configs that ship with the package."""

from pathlib import Path

from sb3_ext.config.registry import ALGORITHMS, Algorithm, find_algorithm
from sb3_ext.config.yaml_io import Document, read_document

_PACKAGE = Path(__file__).parent.parent


def shipped_folder(name: str) -> Path:
    """Find a data folder, which is inside the package in a wheel and beside it in a checkout."""
    return next(path for path in (_PACKAGE / "_data" / name, _PACKAGE.parent / name) if path.is_dir())


def shipped_document(algorithm: Algorithm) -> Document:
    path = shipped_folder("zoo_configs") / f"{algorithm.base.name}.yml"
    return read_document(path) if path.exists() else Document({}, f"The defaults of {algorithm.name}")


def list_configs(algo: str | None = None) -> dict[str, list[str]]:
    """Map the name of each algorithm, or of ``algo`` alone, to the envs for which a config is shipped."""
    algorithms = ALGORITHMS if algo is None else [find_algorithm(algo)]
    return {algorithm.name: list(shipped_document(algorithm).data) for algorithm in algorithms}
