"""Saving and restoring what a model has learned: its tensors, as safetensors, and its training counters."""

from collections import defaultdict
from typing import Any

import safetensors.torch
import torch
from stable_baselines3.common.save_util import recursive_getattr

from sb3_ext._errors import UsageError
from sb3_ext.runs.bundles.manifest import WEIGHTS, Progress

# Each key of a manifest's `progress`, with the model's attribute that it stores.
_PROGRESS = {
    "timesteps": "num_timesteps",
    "planned_timesteps": "_total_timesteps",
    "remaining": "_current_progress_remaining",
    "episodes": "_episode_num",
    "updates": "_n_updates",
    "vector_steps": "_n_calls",
    "exploration_rate": "exploration_rate",
    "return_moments": "_return_moments",
    "largest_reward": "_largest_reward",
    "largest_return": "_largest_return",
    "preserves_values": "_preserves_values",
    "is_curious": "_is_curious",
    "bonus_moments": "_bonus_moments",
    "bonus_sums": "_bonus_sums",
    "pretrained": "_n_pretrained",
}
_STATISTICS = {"return_moments", "largest_reward", "largest_return", "preserves_values", "bonus_moments", "pretrained"}
_PER_WEIGHT_STATE = {"exp_avg", "exp_avg_sq", "max_exp_avg_sq", "square_avg", "grad_avg", "momentum_buffer"}
_SCALAR_SUFFIX = ".item"


def read_progress(model: Any) -> Progress:
    return Progress(**{key: getattr(model, name) for key, name in _PROGRESS.items() if hasattr(model, name)})


def restore_progress(model: Any, progress: Progress) -> None:
    for name, attribute in _PROGRESS.items():
        if hasattr(model, attribute) and getattr(progress, name) is not None:
            setattr(model, attribute, getattr(progress, name))


def _saved_parts(model: Any) -> dict[str, Any]:
    """Collect the networks, optimisers and single tensors that SB3 would save."""
    with_state, variables = model._get_torch_save_params()
    parts = {name: recursive_getattr(model, name) for name in [*with_state, *variables]}
    return {name: part for name, part in parts.items() if part is not None}


def _model_tensors(model: Any) -> dict[str, torch.Tensor]:
    """Collect every tensor except the optimisers' state, which a new model lacks. They share the model's memory."""
    tensors: dict[str, torch.Tensor] = {}
    for name, part in _saved_parts(model).items():
        if isinstance(part, torch.nn.Module):
            tensors |= {f"{name}/{key}": tensor for key, tensor in part.state_dict().items()}
        elif isinstance(part, torch.Tensor):
            tensors[name] = part.detach()
    return tensors


def _optimizers(model: Any) -> dict[str, torch.optim.Optimizer]:
    return {name: part for name, part in _saved_parts(model).items() if isinstance(part, torch.optim.Optimizer)}


def copy_learned_state(source: Any, target: Any) -> None:
    """Copy the tensors and the running statistics, but no counter that a schedule follows."""
    parts, tensors = _saved_parts(target).keys(), _all_tensors(source)
    restore_tensors(target, {name: each for name, each in tensors.items() if name.partition("/")[0] in parts})
    restore_progress(target, Progress(**read_progress(source).model_dump(include=_STATISTICS)))


def save_tensors(model: Any) -> bytes:
    return safetensors.torch.save(_all_tensors(model))


def _all_tensors(model: Any) -> dict[str, torch.Tensor]:
    tensors = _model_tensors(model)
    for name, optimizer in _optimizers(model).items():
        for index, state in optimizer.state_dict()["state"].items():
            for key, value in state.items():
                if isinstance(value, torch.Tensor):
                    tensors[f"{name}/{index}/{key}"] = value
                elif isinstance(value, int | float):
                    tensors[f"{name}/{index}/{key}{_SCALAR_SUFFIX}"] = torch.tensor(value)
    # They are cloned because safetensors refuses tensors that share memory, as those of a shared extractor do.
    return {name: each.detach().cpu().contiguous().clone() for name, each in tensors.items()}


def parse_tensors(content: bytes, source: str) -> dict[str, torch.Tensor]:
    try:
        return safetensors.torch.load(content)
    except (safetensors.SafetensorError, KeyError) as error:
        raise UsageError(f"{source} is damaged: its {WEIGHTS} is not a safetensors file ({str(error)!r}).") from None


def restore_tensors(model: Any, tensors: dict[str, torch.Tensor]) -> None:
    """Copy the tensors into the model. Raise ``ValueError`` unless their names, shapes and types match its own."""
    unused = dict(tensors)
    for name, target in _model_tensors(model).items():
        if name not in unused:
            raise ValueError(f"it lacks {name}")
        target.copy_(_require_shape_of(target, unused.pop(name), name))
    for name, optimizer in _optimizers(model).items():
        weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        indices = {f"{name}/{index}": index for index in range(len(weights))}
        state: dict[int, dict[str, Any]] = defaultdict(dict)
        for path in list(unused):
            holder, _, key = path.rpartition("/")
            if (index := indices.get(holder)) is not None:
                tensor, state_key = unused.pop(path), key.removesuffix(_SCALAR_SUFFIX)
                if state_key in _PER_WEIGHT_STATE:  # The fused kernels do no bounds checks.
                    state[index][state_key] = _require_shape_of(weights[index], tensor, path)
                else:
                    state[index][state_key] = tensor if key == state_key else tensor.item()
        optimizer.load_state_dict({"state": dict(state), "param_groups": optimizer.state_dict()["param_groups"]})
    if unused:
        raise ValueError(f"the model has no place for {min(unused)!r}")
    if isinstance(getattr(model, "weights", None), torch.Tensor):  # ARS trains a flat copy.
        model.weights = torch.nn.utils.parameters_to_vector(model.policy.parameters()).detach()


def _require_shape_of(target: torch.Tensor, tensor: torch.Tensor, name: str) -> torch.Tensor:
    if (tensor.shape, tensor.dtype) != (target.shape, target.dtype):
        found, needed = (f"{each.dtype} {list(each.shape)}" for each in (tensor, target))
        raise ValueError(f"{name} is {found}, and the model needs {needed}")
    return tensor
