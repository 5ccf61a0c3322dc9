"""Running an exported file in onnxruntime against ``predict``."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import numpy as np
import onnxruntime
import torch
from gymnasium import spaces

from sb3_ext._errors import UsageError
from sb3_ext.deploy.graph import MASKS, STATE, AgentGraph
from sb3_ext.deploy.observations import Parts
from sb3_ext.loops.rng import RngState
from sb3_ext.runs.agent import Agent

_BATCH_SIZE, _SINGLE_STEPS = 5, 8
_TOLERANCE = 1e-4
_ROUNDING, _N_ROUNDINGS = 3e-6, 32


def require_same_actions(
    content: bytes, graph: AgentGraph, agent: Agent, parts: Parts, masks: np.ndarray | None
) -> None:
    """Play the observations one at a time and as a batch. The file and ``predict`` each carry their own state."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    count = len(next(iter(parts.values())))
    batches = np.arange(count - count % _BATCH_SIZE).reshape(_BATCH_SIZE, -1).T
    for steps in (np.arange(_SINGLE_STEPS)[:, None], batches):
        state, memory = None, graph.inputs[STATE] if graph.has_state else None
        carried = [] if memory is None else [np.zeros((steps.shape[1], *memory.shape), memory.dtype)]
        for rows in steps:
            batch, legal = (
                {key: part[rows] for key, part in parts.items()},
                {} if masks is None else {MASKS: masks[rows]},
            )
            expected, state = agent.predict(batch.get(None, batch), state, np.full(len(rows), state is None), **legal)
            inputs = [*(batch[key] for key in graph.observation_names), *legal.values(), *carried]
            found, *carried = session.run(None, dict(zip(graph.inputs, inputs, strict=True)))
            is_same = _compare(found, expected, graph, inputs, agent.model.action_space)
            if not is_same and graph.action_encoder is not None:
                break  # Rounding has decided a tie, and from now on the two have different previous actions.


def _compare(found: np.ndarray, expected: np.ndarray, graph: AgentGraph, inputs: list[np.ndarray], space: Any) -> bool:
    """Return whether the actions are the same. Raise if they differ by more than rounding can explain."""
    if found.shape == expected.shape:
        both, tolerance = np.array([found, expected], np.float64), _tolerance(space, expected)
        if (agrees := abs(both[0] - both[1]) <= tolerance).all():
            return True
        # Where two actions all but tie, or the inputs are huge, rounding alone may decide.
        rounded = np.array([*_under_rounding(graph, inputs)], np.float64)
        if isinstance(space, spaces.Box):
            is_possible = (both >= rounded.min(axis=0) - tolerance) & (both <= rounded.max(axis=0) + tolerance)
        else:
            is_possible = (both[:, None] == rounded).any(axis=1)
        if (agrees := agrees | is_possible.all(axis=0)).all():
            return False
        row = np.argwhere(~agrees)[0][0]
        found, expected = found[row], expected[row]
    raise UsageError(
        f"Nothing was written, since the ONNX file gives the action {found.tolist()} where predict() gives "
        f"{expected.tolist()}. Code of your own in predict(), in the policy or in its features extractor may do what a "
        "graph cannot, such as drawing random numbers or computing with NumPy."
    )


def _tolerance(space: Any, actions: np.ndarray) -> Any:
    if not (isinstance(space, spaces.Box) and space.dtype.kind == "f"):
        return 0.0
    half_range = (space.high.astype(np.float64) - space.low) / 2
    size = np.maximum(abs(actions.astype(np.float64)), 1)
    return _TOLERANCE * np.minimum(half_range, size) + 4 * np.finfo(np.float32).eps * size


@torch.no_grad()
def _under_rounding(graph: AgentGraph, inputs: list[np.ndarray]) -> Iterator[np.ndarray]:
    """Yield the actions of torch under changes to the weights that are as small as the errors of rounding."""
    weights, generator = deepcopy(graph.state_dict()), torch.Generator().manual_seed(0)
    rng_state = RngState.capture()
    try:
        for _ in range(_N_ROUNDINGS):
            rng_state.restore()  # A policy's own randomness must not pass for rounding.
            for name, weight in graph.named_parameters():
                weight.copy_(weights[name] * (1 + _ROUNDING * torch.randn(weight.shape, generator=generator)))
            yield graph([torch.as_tensor(each) for each in inputs])[0].numpy()
    finally:
        graph.load_state_dict(weights)
