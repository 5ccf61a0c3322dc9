"""The arguments of ``tune`` and ``trial``, checked before a study or a folder is created."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from optuna.distributions import distribution_to_json

from sb3_ext._errors import OptionError, UsageError
from sb3_ext._options import COUNT, Choice, check_values
from sb3_ext.config.env_ids import EnvSource
from sb3_ext.config.loading import ConfigSource, load_config
from sb3_ext.config.overrides import Overrides
from sb3_ext.config.registry import AlgorithmSource
from sb3_ext.runs.baselines import score_baseline
from sb3_ext.runs.recommended import with_task_values
from sb3_ext.tuning.metrics import Metric
from sb3_ext.tuning.paths import require_folder_or_nothing
from sb3_ext.tuning.search.sampling import PRUNERS, SAMPLERS
from sb3_ext.tuning.search.seeds import SEED_COUNT, TRIAL_EVALUATION
from sb3_ext.tuning.space.configs import check_space, covering_configs
from sb3_ext.tuning.space.space_files import Space
from sb3_ext.tuning.workers.objective import dry_run, each_notice_once


@dataclass(frozen=True, kw_only=True)
class SearchOptions:
    """How trials are sampled, pruned and scored, and where their runs are kept."""

    seeds: int
    episodes: int
    sampler: str | None = None
    pruner: str | None
    out: str | Path | None

    def __post_init__(self) -> None:
        check_values({"seeds": SEED_COUNT, "episodes": COUNT}, vars(self))
        try:
            check_values({"sampler": Choice(*SAMPLERS), "pruner": Choice(*PRUNERS)}, self.strategies)
        except OptionError as error:  # The public functions raise UsageError for an unknown name.
            raise UsageError(str(error)) from None
        require_folder_or_nothing(Path("runs" if self.out is None else self.out))

    @property
    def strategies(self) -> dict[str, str]:
        return _given(sampler=self.sampler, pruner=self.pruner)


class Problem:
    """What is tuned: a base config, and the space in which trials vary it. See ``tune`` for the arguments.

    :param given: the overrides that come from keywords, which pin nothing
    """

    def __init__(
        self,
        algo: AlgorithmSource,
        env: EnvSource,
        space: Space,
        config: ConfigSource,
        overrides: Overrides,
        given: Mapping[str, Any],
        recommended: bool,
        metric: str | None,
    ) -> None:
        overrides = overrides if isinstance(overrides, Mapping | str) else list(overrides)  # They are read twice.
        self.space, self.metric = space.without_pinned(overrides), Metric.parse(metric)
        loaded = load_config(algo, env, config, overrides, given, recommended=recommended)
        loaded = with_task_values(loaded) if recommended else loaded
        self.seed, self.base = loaded.settings.seed, dry_run(loaded.with_settings(seed=None))
        if self.metric.name is not None:  # One random episode finds a misspelt key before the study remembers it.
            self.metric.mean(score_baseline(self.base, None, 1, TRIAL_EVALUATION))
        check_space(self.base, self.space)
        with each_notice_once():
            for each in covering_configs(self.base, self.space):  # Only the env or the model refuses some values.
                dry_run(each)

    def study_definition(self, options: SearchOptions) -> dict[str, Any]:
        """Return the entries of the study's definition that must be the same for all of its trials."""
        base, distributions = self.base, self.space.distributions
        entries = _given(kind="search", algorithm=base.algorithm.name, env=base.env_id, seed=self.seed)
        entries.update(timesteps=base.settings.n_timesteps, seeds=options.seeds, episodes=options.episodes)
        space = {name: json.loads(distribution_to_json(each))["attributes"] for name, each in distributions.items()}
        return entries | {"metric": self.metric.name, "space": space, "config": base.to_yaml()}


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
