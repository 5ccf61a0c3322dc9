"""The fused form of SB3's ``StateDependentNoiseDistribution``. The exploration matrices stay on that object."""

from typing import Any

import numpy as np
import torch
from stable_baselines3.common.distributions import TanhBijector
from torch import Tensor

from sb3_ext.fused.graph.capture import Graph, Scalar
from sb3_ext.fused.guards import allowlist
from sb3_ext.fused.guards.watch import Watch
from sb3_ext.fused.kernels import gsde
from sb3_ext.fused.nn.distributions import Distribution, Evaluation
from sb3_ext.fused.nn.layers import bind
from sb3_ext.fused.nn.operations import NO_MATRIX


class StateDependentNoise(Distribution):
    def __init__(self, stock: Any, log_std: Tensor, n_features: int, width: int, watch: Watch) -> None:
        watch.entries(vars(stock), "use_expln", "full_std", "epsilon", "learn_features", "bijector")
        if stock.bijector is not None:
            allowlist.require_stock(stock.bijector, [TanhBijector], "the distribution's bijector", watch)
            watch.entries(vars(stock.bijector), "epsilon")
        self._stock, self.parameters = stock, []
        self.output_width = self.action_width = width
        self.log_std, self._gradient = bind(
            log_std, (n_features, width if stock.full_std else 1), self.parameters, watch
        )
        self._std_inputs = self.log_std, bool(stock.use_expln), stock.epsilon
        self._squashing = stock.bijector is not None, getattr(stock.bijector, "epsilon", 0)
        self._stds, self._std_graph = np.empty((width, n_features), np.float32), Graph()
        self._std_graph.add(gsde.weight_stds, *self._std_inputs, self._stds)
        self._tensor: Tensor | None = None
        self._transposed = NO_MATRIX

    def reset_noise(self, n_envs: int = 1) -> None:
        """Draw what ``sample_weights`` draws: a matrix for any batch, and then one for each env."""
        self._std_graph.run()
        stds = self._stds.T
        for name, shape in (("exploration_mat", stds.shape), ("exploration_matrices", (n_envs, *stds.shape))):
            weights = np.empty(shape, np.float32)
            setattr(self._stock, name, torch.from_numpy(weights).normal_())
            with np.errstate(over="ignore"):  # The next step reports a policy that has diverged.
                weights *= stds

    def _matrices(self, rows: int) -> tuple[int, int]:
        """Return the address and the stride of the transposed exploration matrices that SB3 would use for a batch."""
        is_per_env = rows > 1 and rows == self._stock.exploration_matrices.shape[0]
        tensor = self._stock.exploration_matrices if is_per_env else self._stock.exploration_mat
        if tensor is not self._tensor:
            shape = (rows,) * is_per_env + self._stds.shape
            if (view := tensor.detach().numpy().swapaxes(-1, -2)).shape != shape:
                raise ValueError(f"gSDE's exploration matrix has the shape {tuple(tensor.shape)}, which does not fit.")
            if self._transposed.shape != shape:
                self._transposed = np.empty(shape, np.float32)
                self._location = self._transposed.ctypes.data, self._transposed.strides[0] * is_per_env
            self._tensor, self._view = tensor, view
        self._transposed[...] = self._view
        return self._location

    def sample(self, graph: Graph, outputs: np.ndarray, latent: np.ndarray) -> np.ndarray:
        actions, rows = graph.empty(*outputs.shape), len(outputs)
        graph.add(
            gsde.sample, outputs, latent, *graph.read(2, lambda: self._matrices(rows)), self._squashing[0], actions
        )
        return actions

    def mode(self, outputs: np.ndarray) -> np.ndarray:
        return np.tanh(outputs) if self._squashing[0] else outputs

    def evaluate(self, graph: Graph, outputs: np.ndarray, latent: np.ndarray, actions: np.ndarray) -> Evaluation:
        self._check(outputs, actions)
        rows, action_stds = len(outputs), graph.empty(*outputs.shape)
        log_probs, entropies, given = graph.empty(rows), graph.empty(rows), (outputs, action_stds, actions)
        graph.add(gsde.weight_stds, *self._std_inputs, self._stds)
        graph.add(gsde.action_stds, latent, self._stds, self._stock.epsilon, action_stds)
        graph.add(gsde.evaluate, *given, *self._squashing, log_probs, entropies)

        def backward(
            log_prob_grads: np.ndarray, entropy_grad: Scalar | float, action_grads: np.ndarray = NO_MATRIX
        ) -> tuple[np.ndarray, np.ndarray | None]:
            mean_grads, *grads = (graph.empty(*outputs.shape) for _ in range(3))
            latent_grads, log_grads = graph.empty(*latent.shape), graph.empty(*self._stds.shape)
            incoming = log_prob_grads, entropy_grad, action_grads
            graph.add(gsde.backward_to_moments, *given, *self._squashing, *incoming, mean_grads, *grads)
            # Without a gradient through the sample, the matrix is multiplied by 0, and any finite one will do.
            matrix = graph.read(2, lambda: self._matrices(1))[0] if len(action_grads) else self._stds.ctypes.data
            graph.add(gsde.backward_to_features, latent, self._stds, matrix, *grads, latent_grads, log_grads)
            graph.add(gsde.backward_to_log_std, *self._std_inputs, self._stds, log_grads, self._gradient)
            return mean_grads, latent_grads if self._stock.learn_features else None

        return Evaluation(log_probs, entropies, backward)
