"""The SB3 logger of a run, which writes to ``progress.csv``, and optionally to TensorBoard and stderr."""

import sys
from importlib.util import find_spec
from numbers import Real
from typing import Any

from stable_baselines3.common.logger import HumanOutputFormat, KVWriter, Logger, TensorBoardOutputFormat

from sb3_ext.config.config import Config
from sb3_ext.runs.folder import RunFolder
from sb3_ext.runs.tables import Table


class _CsvWriter(KVWriter):
    """Replaces SB3's CSV writer, which empties its file when it opens it, and so cannot resume from a checkpoint."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def write(self, key_values: dict[str, Any], key_excluded: dict[str, tuple[str, ...]], step: int = 0) -> None:
        cells = {name: value for name, value in key_values.items() if isinstance(value, float | Real | str)}
        self._table.add(step, {name: cells[name] for name in cells if "csv" not in (key_excluded.get(name) or ())})

    def close(self) -> None:
        self._table.close()


class _TensorBoardWriter(TensorBoardOutputFormat):
    def __init__(self, folder: RunFolder, start: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        # TensorBoard hides what an earlier session wrote after the checkpoint.
        self.writer, self._is_closed = SummaryWriter(str(folder.tensorboard), purge_step=start + 1), False


def check_logs(config: Config) -> None:
    if config.settings.tensorboard and find_spec("tensorboard") is None:
        raise config.origin.error(("tensorboard",), "TensorBoard is not installed: pip install 'sb3-ext[tensorboard]'")


def open_logger(config: Config, folder: RunFolder, start: int) -> Logger:
    """Return a logger that continues the run's logs from step ``start``."""
    writers: list[KVWriter] = [_CsvWriter(Table(folder.progress, start))]
    if config.settings.tensorboard:
        writers.append(_TensorBoardWriter(folder, start))
    if config.options.get("verbose"):
        writers.append(HumanOutputFormat(sys.stderr))
    return Logger(str(folder.path), writers)


def log_row(logger: Logger, steps: int, values: dict[str, Any]) -> None:
    """Write a row of only these values. What the algorithm has recorded so far stays for its own next row."""
    tables: list[dict[str, Any]] = [logger.name_to_value, logger.name_to_count, logger.name_to_excluded]
    pending = [table.copy() for table in tables]
    for table in tables:
        table.clear()
    for name, value in values.items():
        logger.record(name, value)
    logger.record("time/total_timesteps", steps, exclude="tensorboard")
    logger.dump(steps)
    for table, entries in zip(tables, pending, strict=True):
        table.update(entries)
