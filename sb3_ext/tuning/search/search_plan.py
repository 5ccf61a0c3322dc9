"""The plan of a tuning study: the config as it stands, and then what the sampler proposes."""

import secrets
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import optuna
from optuna.pruners import BasePruner
from optuna.trial import FrozenTrial, TrialState

from sb3_ext._errors import UsageError, suggestion
from sb3_ext._options import COUNT, Number, Rule, check_values
from sb3_ext.config.config import Config
from sb3_ext.config.loading import Overrides, load_config
from sb3_ext.tuning.paths import require_folder_or_nothing, study_folder
from sb3_ext.tuning.search import seeds, strategies
from sb3_ext.tuning.search.sampling import Proposer
from sb3_ext.tuning.space.choices import from_label
from sb3_ext.tuning.space.configs import check_space, config_for, covering_configs, lying_in, params_of
from sb3_ext.tuning.space.space_files import Space
from sb3_ext.tuning.study import trial_attrs
from sb3_ext.tuning.study.database import Database
from sb3_ext.tuning.study.definition import agree, described
from sb3_ext.tuning.workers.objective import rehearsed
from sb3_ext.tuning.workers.plan import Job, Plan

_RULES: dict[str, Rule] = {"seeds": Number(at_least=1, at_most=seeds.MOST_SEEDS, whole=True), "episodes": COUNT}


@dataclass(frozen=True)
class Request:
    """What the user asks of a study, checked before anything is created."""

    base: Config
    space: Space
    terms: dict[str, Any]
    choices: dict[str, str]
    out: str | Path | None

    @classmethod
    def checked(
        cls,
        algo: str,
        env: str,
        space: Space,
        *,
        config: str | Path | None,
        overrides: Overrides,
        timesteps: int | None,
        seeds: int,
        episodes: int,
        seed: int | None,
        sampler: str | None,
        pruner: str | None,
        out: str | Path | None,
    ) -> "Request":
        check_values(_RULES, {"seeds": seeds, "episodes": episodes})
        strategies.check_choice("sampler", sampler, strategies.SAMPLERS)
        strategies.check_choice("pruner", pruner, strategies.PRUNERS)
        require_folder_or_nothing(Path("runs" if out is None else out))
        space = space.pinning(overrides)
        base = load_config(algo, env, config, overrides, _given({"n_timesteps": timesteps, "seed": seed}))
        seed, base = base.settings.seed, rehearsed(base.with_settings(seed=None))
        check_space(base, space)
        for each in covering_configs(base, space):  # Only the env and the model know some values to be wrong.
            rehearsed(each)
        terms = {"kind": "search", "algorithm": base.algorithm.name, "env": base.env_id, "seed": seed}
        terms |= {"timesteps": base.settings.n_timesteps, "seeds": int(seeds), "episodes": int(episodes)}
        described_terms = _given(terms) | {"space": described(space), "config": base.to_yaml()}
        return cls(base, space, described_terms, _given({"sampler": sampler, "pruner": pruner}), out)


def _given(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _turn(trial: FrozenTrial) -> tuple[bool, bool]:
    """The budget must not run out before the baseline, nor before a retry whose first worker may yet finish."""
    return not trial_attrs.is_baseline(trial), trial_attrs.FIRST_ATTEMPT not in trial.system_attrs


class Search(Plan):
    unit, has_a_best = "trials", True

    def __init__(self, request: Request, database: Database, study: optuna.Study, total: int) -> None:
        # Optuna forgets the sampler and the pruner with the process, so the definition keeps them.
        defaults = {"id": secrets.token_hex(3), "seed": secrets.randbelow(2**31), "sampler": "tpe", "pruner": "median"}
        self._definition = agree(database, study, request.terms, defaults, request.choices)
        super().__init__(database.patiently(lambda: study.get_trials(deepcopy=False)))
        self._base, self._space, self.total = request.base, request.space, total
        self._proposer = Proposer(self._definition["sampler"], self._space.distributions)
        self.baseline_params = params_of(self._base, self._space)
        self.folder = study_folder(request.out, study.study_name, self._definition)

    def settled(self, trials: list[FrozenTrial]) -> list[FrozenTrial]:
        return [trial for trial in trials if trial.state in trial_attrs.COUNTED]

    def next_trial(self, trials: list[FrozenTrial]) -> FrozenTrial | None:
        if len(self.settled(trials)) + sum(map(trial_attrs.is_attended, trials)) >= self.total:
            return None
        if self._is_open([trial for trial in trials if trial_attrs.is_baseline(trial)]):
            return self._new(self.baseline_params, {trial_attrs.BASELINE: True})
        waiting = min((trial for trial in trials if trial.state == TrialState.WAITING), key=_turn, default=None)
        if waiting is not None and trial_attrs.is_baseline(waiting):
            return waiting
        fixed = {} if waiting is None else self._enqueued(waiting) | waiting.params
        seed = seeds.for_sampler(self._definition["seed"], len(trials) if waiting is None else waiting.number)
        params = self._proposer.propose(seed, trials, fixed)
        if waiting is None:
            return self._new(params, {})
        filled = copy(waiting)
        filled.params, filled.distributions = params, self._space.distributions
        return filled

    def _enqueued(self, trial: FrozenTrial) -> dict[str, Any]:
        """A trial that a user has enqueued may fix some parameters and leave the others."""
        given = trial.system_attrs.get(trial_attrs.ENQUEUED, {})
        return lying_in(self._space, {name: from_label(value) for name, value in given.items()})

    def _check_enqueued(self, trial: FrozenTrial) -> None:
        pinned = trial.params.keys() - self._space.distributions.keys()
        for name, value in trial.system_attrs.get(trial_attrs.ENQUEUED, {}).items():
            if name not in self._enqueued(trial) and name not in pinned:
                hint = "" if name in self._space.distributions else suggestion(name, self._space.distributions)
                raise UsageError(f"The trial was enqueued with {name}={value}, which is not in the search space.{hint}")

    def _new(self, params: dict[str, Any], attributes: dict[str, Any]) -> FrozenTrial:
        distributions = {name: self._space.distributions[name] for name in params}
        return optuna.create_trial(
            state=TrialState.WAITING, params=params, distributions=distributions, user_attrs=attributes
        )

    def job(self, trial: FrozenTrial) -> Job:
        self._check_enqueued(trial)
        is_baseline, number = trial_attrs.is_baseline(trial), trial_attrs.first_number(trial)
        config = self._base if is_baseline else config_for(self._base, self._space, trial.params)
        folder = self.folder / f"trial-{number}{'-baseline' * is_baseline}"
        runs = {
            folder / f"seed-{seed}": config.with_settings(seed=seed)
            for seed in seeds.for_trial(self._definition["seed"], number, self._definition["seeds"])
        }
        return Job(runs, self._definition["episodes"], seeds.TRIAL_EVALUATION, may_prune=not is_baseline)

    def pruner(self) -> BasePruner:
        settings, make = self._base.settings, strategies.PRUNERS[self._definition["pruner"]]
        return make(settings.eval_freq or 0, settings.n_timesteps, settings.n_timesteps * self._definition["seeds"])

    def title(self, trial: FrozenTrial) -> str:
        return f"Trial {trial.number}{' (the config as it stands)' * trial_attrs.is_baseline(trial)}"
