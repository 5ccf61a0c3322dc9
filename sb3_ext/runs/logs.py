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


def show_in_tensorboard(logger: Logger, steps: int, values: dict[str, Any]) -> None:
    """Write without ``Logger.dump``, which would also flush what the algorithm has recorded for its next row."""
    for writer in logger.output_formats:
        if isinstance(writer, _TensorBoardWriter):
            writer.write(values, dict.fromkeys(values, ()), steps)
