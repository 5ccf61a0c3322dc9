"""Where SB3's logger writes during a run."""

import sys
from importlib.util import find_spec
from numbers import Real
from typing import Any

from stable_baselines3.common.logger import HumanOutputFormat, KVWriter, Logger, TensorBoardOutputFormat

from sb3_ext.config.config import Config
from sb3_ext.runs.folder import RunFolder
from sb3_ext.runs.tables import Table


class _Csv(KVWriter):
    """SB3's own empties its file when it opens it, and so cannot go on from a checkpoint."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def write(self, key_values: dict[str, Any], key_excluded: dict[str, tuple[str, ...]], step: int = 0) -> None:
        shown = (name for name in key_values if "csv" not in (key_excluded.get(name) or ()))
        self._table.add(step, {name: key_values[name] for name in shown if _is_cell(key_values[name])})

    def close(self) -> None:
        self._table.close()


def _is_cell(value: Any) -> bool:
    return type(value) is float or isinstance(value, Real | str)


class _TensorBoard(TensorBoardOutputFormat):
    def __init__(self, folder: RunFolder, start: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        # TensorBoard hides what an earlier session wrote after the checkpoint.
        self.writer, self._is_closed = SummaryWriter(str(folder.tensorboard), purge_step=start + 1), False


def check_logs(config: Config) -> None:
    if config.settings.tensorboard and find_spec("tensorboard") is None:
        raise config.origin.error(("tensorboard",), "TensorBoard is not installed: pip install 'sb3-ext[tensorboard]'")


def open_logger(config: Config, folder: RunFolder, start: int) -> Logger:
    """A logger that goes on from ``start`` steps."""
    writers: list[KVWriter] = [_Csv(Table(folder.progress, start))]
    if config.settings.tensorboard:
        writers.append(_TensorBoard(folder, start))
    if config.options.get("verbose"):
        writers.append(HumanOutputFormat(sys.stderr))
    return Logger(str(folder.path), writers)


def show_in_tensorboard(logger: Logger, steps: int, values: dict[str, Any]) -> None:
    """Apart from ``Logger.dump``, which would also write out what the algorithm has recorded for its next row."""
    for writer in logger.output_formats:
        if isinstance(writer, _TensorBoard):
            writer.write(values, dict.fromkeys(values, ()), steps)
