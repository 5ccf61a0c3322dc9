"""Estimating the memory that a config needs, and refusing one that the machine cannot hold.

The estimate counts only the large arrays that training is sure to fill, so it errs on the low side.
"""

import itertools
import logging
import math
from contextlib import suppress
from typing import Any

import psutil
import torch
from gymnasium import spaces
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.preprocessing import is_image_space

from sb3_ext.buffers.memory import bytes_of, machine_bytes
from sb3_ext.config import env_ids
from sb3_ext.config.config import Config
from sb3_ext.config.nested_keys import flatten
from sb3_ext.config.options import options_for, policy_options_for
from sb3_ext.policies.offsets import named_spaces

MAX_ATOMS = 500_000
"""Among more atoms, float32 places a return only to about a sixteenth of the distance between two of them."""

_FLOAT = 4
_WORTH_A_NOTICE = 2 * 10**9
_ENV_NOISE = 200 * 10**6  # Until envs have taken this much, lazy imports and the allocator may explain it.
_SIZES = (
    *("n_envs", "frame_stack", "n_steps", "batch_size", "buffer_size", "n_atoms", "sequence_length", "burn_in"),
    *("n_delta", "net_arch", "n_critics", "n_quantiles", "lstm_hidden_size", "n_lstm_layers", "features_dim"),
    "cnn_output_dim",
)

logger = logging.getLogger("sb3_ext")


def available_bytes() -> int:
    """Return the memory of the machine or container, or what ``ulimit -v`` leaves to this process if that is less."""
    available = machine_bytes()
    with suppress(AttributeError):  # Only Linux and FreeBSD have this limit in psutil.
        process = psutil.Process()
        if (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            available = min(available, limit - process.memory_info().vms)
    return available


class EnvGauge:
    """Measures what each further env takes, to refuse an ``n_envs`` after only a few of them are made."""

    def __init__(self, config: Config, n_envs: int) -> None:
        self._config, self._n_envs, self._process = config, n_envs, psutil.Process()
        self._start = self._process.memory_info().rss

    def check(self, n_measured: int) -> None:
        if (taken := self._process.memory_info().rss - self._start) < _ENV_NOISE or n_measured < 2:
            return
        if (needed := taken // n_measured * (self._n_envs - 1 - n_measured)) > (available := available_bytes()):
            raise self._config.origin.error(("n_envs",), _refusal(f"n_envs={self._n_envs}", needed + taken, available))


def check_settings(
    config: Config, observation_space: spaces.Space[Any], action_space: spaces.Space[Any], *, is_new: bool
) -> None:
    """:param observation_space: the space before frames are stacked"""
    estimate = _Estimate(config, observation_space, action_space)
    needed, available = estimate.total(estimate.sizes), available_bytes()
    if config.options.get("device") != "cpu" and torch.cuda.is_available():
        available += torch.cuda.get_device_properties(0).total_memory
    if is_new and (atoms := estimate.sizes["n_atoms"] or 0) > MAX_ATOMS and needed <= available:
        raise config.origin.error(
            ("n_atoms",),
            f"With n_atoms={atoms}, training needs {_gigabytes(needed)} of memory or more, and float32 is too coarse "
            f"for atoms that close together. Use at most {MAX_ATOMS:,}; the usual number is 51.",
        )
    without_replay = estimate.sizes | {"buffer_size": None}
    if needed > available:
        keys, setting = estimate.costliest(estimate.sizes)
        raise config.origin.error(keys, _refusal(setting, needed, available))
    if estimate.total(without_replay) > _WORTH_A_NOTICE:
        _, setting = estimate.costliest(without_replay)
        logger.warning("With %s, training needs %s of memory or more.", setting, _gigabytes(needed))


def _refusal(setting: str, needed: int, available: int) -> str:
    return (
        f"With {setting}, training needs {_gigabytes(needed)} of memory or more, and this machine has "
        f"{_gigabytes(available)} for it. Make that setting smaller."
    )


def _gigabytes(count: int) -> str:
    return f"{min(count, 10**18) / 1e9:,.1f} GB"


class _Estimate:
    """All arithmetic is on Python's integers, which cannot overflow."""

    def __init__(self, config: Config, observation_space: spaces.Space[Any], action_space: spaces.Space[Any]) -> None:
        self._config, self._parts = config, [part for _, part in named_spaces(observation_space)]
        self._n_actions, algorithm = _width(action_space), config.algorithm
        options = options_for(algorithm.base) | options_for(algorithm)
        self._options = {name: option.default for name, option in options.items()} | config.options
        self._policy_kwargs = self._options.get("policy_kwargs") or {}
        self._is_on_policy = issubclass(algorithm.load_class(), OnPolicyAlgorithm)
        self._is_q_learning = "exploration_fraction" in self._options
        self._defaults = {name: option.default for name, option in policy_options_for(algorithm).items()}
        self._defaults |= {name: option.default for name, option in options.items()}
        # DDPG overrides its policy's default.
        self._defaults |= {"n_envs": 1} | ({"n_critics": 1} if "DDPG" in algorithm.class_name else {})
        extractor_kwargs = self._policy_kwargs.get("features_extractor_kwargs")
        given = self._defaults | config.entry() | self._policy_kwargs
        given |= extractor_kwargs if isinstance(extractor_kwargs, dict) else {}
        # The arguments of the user's own policy have not been checked.
        self.sizes = {name: each if type(each := given.get(name)) is int else None for name in _SIZES}
        self.sizes["net_arch"] = given.get("net_arch")

    def costliest(self, sizes: dict[str, Any]) -> tuple[tuple[str, ...], str]:
        """Return the keys and the text of the setting whose default would save the most."""
        name = min(_SIZES, key=lambda name: (self.total(sizes | {name: self._defaults.get(name)}), not sizes[name]))
        if self.total(sizes | {name: self._defaults.get(name)}) >= self.total(sizes):  # The defaults are too large.
            name = min(filter(sizes.get, _SIZES), key=lambda name: self.total(sizes | {name: None}))
        paths = (key.split(".") for key in flatten(self._config.entry()))
        keys = next((tuple(path[: path.index(name) + 1]) for path in paths if name in path), (name,))
        return keys, f"{'.'.join(keys)}={str(sizes[name])[:60]}"

    def total(self, sizes: dict[str, Any]) -> int:
        size = _at_least_one(sizes)
        observation = size["frame_stack"] * sum(map(bytes_of, self._parts))
        weights, targets, activations = self.networks(sizes)
        state = 2 * _FLOAT * size["lstm_hidden_size"] * size["n_lstm_layers"]
        optimizer = 0 if "optimizer_class" in self._policy_kwargs else 1 if self._options.get("use_rms_prop") else 2
        if self._is_on_policy:
            rows = size["n_steps"] * size["n_envs"]
            stored = rows * (observation + 7 * _FLOAT + state)
            batch = min(rows, sizes["batch_size"] or rows) * _FLOAT * activations
        elif self._config.algorithm.is_off_policy():
            # A buffer takes memory only as it fills, and the user's own class may keep it elsewhere.
            rows = min(size["buffer_size"], self._config.settings.n_timesteps)
            stored = 0 if "." in (self._options.get("replay_buffer_class") or "") else rows * (observation + 4 * _FLOAT)
            batch = size["batch_size"] * self._sample_bytes(size, observation, activations) + 8 * size["burn_in"]
        else:  # ARS tries each of its random directions both ways.
            stored, batch, optimizer = 0, 3 * size["n_delta"] * _FLOAT * weights, 0
        saved = _FLOAT * ((1 + optimizer) * weights + targets)
        # Saving a model copies its tensors, and does not happen during an update.
        return 2 * size["n_envs"] * observation + stored + saved + _FLOAT * weights + max(batch, saved)

    def _sample_bytes(self, size: dict[str, int], observation: int, activations: int) -> int:
        """Return what an off-policy update takes for each transition or sequence of its batch."""
        windows = 16 * (size["n_steps"] + size["sequence_length"] - 1)
        time_limit = env_ids.find_env(self._config.env_id).max_episode_steps
        time_limit = self._config.settings.env_kwargs.get("max_episode_steps", time_limit)
        limits = [size["sequence_length"], size["buffer_size"], self._config.settings.n_timesteps, time_limit]
        steps = min(limit for limit in limits if type(limit) is int and limit > 0)
        # The quantile loss compares each quantile with each of the target's.
        pairs = 3 * (size["n_quantiles"] * (1 if self._is_q_learning else size["n_critics"])) ** 2
        pairs *= size["n_quantiles"] > 1
        return windows + steps * (observation + _FLOAT * (activations + pairs))

    def networks(self, sizes: dict[str, Any]) -> tuple[int, int, int]:
        """Return the number of trained weights, of the target networks' weights, and of activations per sample."""
        size = _at_least_one(sizes)
        features, weights, activations = self._extractor(sizes, size["frame_stack"])
        if sizes["lstm_hidden_size"]:
            width, layers = size["lstm_hidden_size"], size["n_lstm_layers"]
            weights += 4 * width * (features + width * (2 * layers - 1))
            features, activations = width, activations + 4 * width * layers
        actor, critic = self._hidden_layers(sizes["net_arch"])
        outputs, actor = size["n_atoms"] * size["n_quantiles"], [features, *actor, self._n_actions]
        if self._is_q_learning:
            streams = [self._n_actions, 1] if self._options.get("dueling") else [self._n_actions]
            kinds = [
                ([features, *critic, count * outputs], 2 if self._options.get("noisy") else 1) for count in streams
            ]
            weights += sum(copies * _weights_of(widths) for widths, copies in kinds)
            return weights, weights, activations + 2 * sum(sum(widths[1:]) for widths, _ in kinds)
        n_critics = 0 if sizes["n_delta"] else size["n_critics"]
        critics = n_critics * _weights_of([features, *critic, outputs])
        has_targets = "tau" in self._options
        activations += max(sum(actor[1:]), n_critics * (sum(critic) + outputs)) * (1 if sizes["n_delta"] else 2)
        return weights + _weights_of(actor) + critics, critics * has_targets, activations

    def _extractor(self, sizes: dict[str, Any], n_frames: int) -> tuple[int, int, int]:
        """Return the number of features, of weights, and of activations per sample."""
        inputs = n_frames * sum(map(_width, self._parts))
        if "features_extractor_class" in self._policy_kwargs or "." in (self._config.settings.policy or ""):
            return 1, 0, inputs
        features = weights = 0
        for part in self._parts:
            if is_image_space(part) and not (self._config.settings.policy or "").startswith("Mlp"):
                width = sizes["features_dim"] or sizes["cnn_output_dim"] or 256
                # NatureCNN's convolutions leave 64 channels of about an eighth of the height and width.
                area = math.prod(max((side - 28) // 8, 1) for side in sorted(part.shape or ())[1:])
                features, weights = features + width, weights + 64 * area * width
            else:
                features += n_frames * _width(part)
        return features, weights, inputs

    def _hidden_layers(self, net_arch: Any) -> tuple[list[int], list[int]]:
        """Return the actor's widths and the critic's. Without ``net_arch``, they are the smallest of the defaults."""
        if net_arch is None:
            has_none = "n_delta" in self._options or all(map(is_image_space, self._parts))
            has_wide = "use_action_masks" not in self._options and "tau" in self._options and not self._is_q_learning
            net_arch = [] if has_none else [256, 256] if has_wide else [64, 64]
        is_split = isinstance(net_arch, dict)
        both = (net_arch.get("pi"), net_arch.get("vf", net_arch.get("qf"))) if is_split else (net_arch, net_arch)
        actor, critic = ([each for each in part if type(each) is int] if type(part) is list else [] for part in both)
        return actor, critic


def _at_least_one(sizes: dict[str, Any]) -> dict[str, int]:
    """Return the sizes as factors, in which a setting that the algorithm lacks counts as 1."""
    return {name: max(size or 1, 1) for name, size in sizes.items() if name != "net_arch"}


def _weights_of(widths: list[int]) -> int:
    return sum((inputs + 1) * outputs for inputs, outputs in itertools.pairwise(widths))


def _width(space: spaces.Space[Any]) -> int:
    """Return the number of a network's inputs or outputs for this space."""
    return int(spaces.flatdim(space))
