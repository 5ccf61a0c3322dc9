"""The fused form of a Q-network, which may be dueling or noisy. Its outputs are ``(batch, actions * atoms)``."""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor

from sb3_ext.fused.graph.capture import Graph
from sb3_ext.fused.graph.entry import graph_kernel
from sb3_ext.fused.guards.watch import Watch
from sb3_ext.fused.nn import operations
from sb3_ext.fused.nn.network import ALL, Network, parameters_of
from sb3_ext.fused.nn.noisy import Noisy
from sb3_ext.policies.dqn import ExtQNetwork
from sb3_ext.policies.noisy import NoisyLinear


@graph_kernel("void(f4[:, ::1], f4[:, ::1], b1)")
def _combine_streams(advantages: np.ndarray, state_values: np.ndarray, backward: bool) -> None:
    """Centre the advantages and add the state value, in place. With ``backward``, split a gradient between the two."""
    atoms = state_values.shape[1]
    actions, shift = advantages.shape[1] // atoms, np.empty(atoms, np.float32)
    for row in range(len(state_values)):
        for atom in range(atoms):
            shift[atom] = 0
        for action in range(actions):
            for atom in range(atoms):
                shift[atom] += advantages[row, action * atoms + atom]
        for atom in range(atoms):
            total = shift[atom]
            shift[atom] = (0 if backward else state_values[row, atom]) - total / actions
            if backward:
                state_values[row, atom] = total
        for action in range(actions):
            for atom in range(atoms):
                advantages[row, action * atoms + atom] += shift[atom]


class QStreams:
    def __init__(self, module: Any, extractor: Network, n_actions: int, watch: Watch) -> None:
        extended = isinstance(module, ExtQNetwork)
        self.n_atoms, self._extractor = module.n_atoms if extended else 1, extractor
        noisy: dict[type, Any] = {NoisyLinear: Noisy} if extended and module.noisy else {}
        self._streams = [Network([module.q_net], extractor.n_out, n_actions * self.n_atoms, watch, noisy)]
        if extended and module.dueling:
            self._streams.append(Network([module.value_net], extractor.n_out, self.n_atoms, watch, noisy))
        self.parameters = parameters_of([extractor, *self._streams])
        self._noisy = [layer for stream in self._streams for layer in stream.layers if isinstance(layer, Noisy)]
        watch.entries(vars(module), "dueling", "n_atoms", "support_range")

    def set_noise(self, graph: Graph, on: bool) -> None:
        if size := sum(layer.noise_size for layer in self._noisy):
            normal = graph.random(Tensor.normal_, size) if on else np.zeros(size, np.float32)
            for layer in self._noisy:
                layer.perturb(graph, normal)
                normal = normal[layer.noise_size :]

    def __call__(self, graph: Graph, inputs: np.ndarray) -> np.ndarray:
        features = self._extractor(graph, inputs)
        return self._combined(graph, *(stream(graph, features) for stream in self._streams))

    def _combined(self, graph: Graph, outputs: np.ndarray, state_values: np.ndarray | None = None) -> np.ndarray:
        if state_values is not None:
            graph.add(_combine_streams, outputs := operations.copy(graph, outputs), state_values, False)
        return outputs

    def forward(self, graph: Graph, inputs: np.ndarray) -> tuple[np.ndarray, Callable[[np.ndarray], None]]:
        """Return the outputs, and the backward pass, which overwrites the gradient that it is given."""
        features = self._extractor.forward(graph, inputs)
        passes = [stream.forward(graph, features.outputs) for stream in self._streams]

        def backward(gradient: np.ndarray) -> None:
            gradients, total = [gradient], None
            if len(passes) > 1:
                gradients.append(graph.empty(len(gradient), self.n_atoms))
                graph.add(_combine_streams, *gradients, True)
            for stream, each in zip(passes, gradients, strict=True):
                total = stream.backward(each, to_inputs=ALL if features.has_weights else None, add_to=total)
            if total is not None:
                features.backward(total)

        return self._combined(graph, *(each.outputs for each in passes)), backward
