"""Writing a model that was trained elsewhere as a finished run."""

from contextlib import closing
from pathlib import Path
from typing import Any

from sb3_ext._errors import UsageError
from sb3_ext.config.config import Config
from sb3_ext.resuming.identity import versions
from sb3_ext.runs.folder import RunFolder, now, require_free
from sb3_ext.runs.live.configs import with_storable_options
from sb3_ext.runs.live.curves import monitor_returns
from sb3_ext.runs.model_files import save_model
from sb3_ext.runs.normalization import Statistics
from sb3_ext.runs.tables import Table


def save_as_run(model: Any, config: Config, statistics: Statistics | None, out: Path) -> None:
    require_free(out)
    if config.env_refusal is not None:
        raise UsageError(config.env_refusal)
    (config := with_storable_options(config, model)).require_storable()

    def write_files(folder: RunFolder) -> None:
        config.write(folder.config)
        save_model(model, folder.model(), config, statistics)
        with closing(Table(folder.progress, 0)) as table:
            for steps, mean in zip(*monitor_returns(model.get_env()), strict=True):
                table.add(int(steps), {"rollout/ep_rew_mean": mean})

    record = {"status": "finished", "algorithm": config.algorithm.name, "env": config.env_id, "from_script": True}
    record |= {"seed": model.seed, "timesteps": int(model.num_timesteps), "versions": versions(), "resumes": []}
    RunFolder.create(out, out.name, write_files, record | {"finished": now()})
