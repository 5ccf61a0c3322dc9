"""A Q-network of ``policies/dqn.py``, and what the engines of the DQN family share."""

from typing import Any

import numpy as np
from stable_baselines3.dqn.policies import DQNPolicy, MultiInputPolicy, QNetwork

from sb3_ext._jit import kernel
from sb3_ext.functional.masks import masked
from sb3_ext.functional.observations import Observations
from sb3_ext.fused.algorithms.off_policy import FusedOffPolicy
from sb3_ext.fused.guards.watch import Watch
from sb3_ext.fused.nn import noise
from sb3_ext.fused.nn.network import Network, parameters_of
from sb3_ext.fused.nn.noisy import NoisyNetwork
from sb3_ext.policies import ExtDQNMultiInputPolicy, ExtDQNPolicy
from sb3_ext.policies.dqn import ExtQNetwork


@kernel("void(f4[:, ::1], f4[:, ::1], b1)")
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
    """The fused form of a Q-network, which may be dueling or noisy. Its outputs are ``(batch, actions * atoms)``."""

    def __init__(self, module: Any, n_in: int, n_actions: int, watch: Watch) -> None:
        extended = isinstance(module, ExtQNetwork)
        self.n_atoms = module.n_atoms if extended else 1
        kind = NoisyNetwork if extended and module.noisy else Network
        self._actions = kind([module.q_net], n_in, n_actions * self.n_atoms, watch)
        self._state = kind([module.value_net], n_in, self.n_atoms, watch) if extended and module.dueling else None
        self.networks = [self._actions] if self._state is None else [self._actions, self._state]
        self._noisy = [network for network in self.networks if isinstance(network, NoisyNetwork)]
        self._noise_shape = (sum(network.noise_size for network in self._noisy),)
        watch.entries(vars(module), "dueling", "n_atoms", "support_range")

    def set_noise(self, on: bool) -> None:
        if self._noisy:
            normal = noise.normal(self._noise_shape) if on else np.zeros(self._noise_shape, np.float32)
            for network in self._noisy:
                network.perturb(normal[: network.noise_size])
                normal = normal[network.noise_size :]

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        outputs = self._actions(inputs)
        if self._state is not None:
            _combine_streams(outputs, self._state(inputs), False)
        return outputs

    def forward(self, inputs: np.ndarray) -> np.ndarray:
        outputs = self._actions.forward(inputs)
        if self._state is not None:
            outputs = outputs.copy()
            _combine_streams(outputs, self._state.forward(inputs), False)
        return outputs

    def backward(self, gradient: np.ndarray) -> None:
        if self._state is not None:
            state_values = np.empty((len(gradient), self.n_atoms), np.float32)
            _combine_streams(gradient, state_values, True)
            self._state.backward(state_values)
        self._actions.backward(gradient)


class FusedDQNBase(FusedOffPolicy):
    _policies = (DQNPolicy, MultiInputPolicy, ExtDQNPolicy, ExtDQNMultiInputPolicy)

    def _bind(self) -> None:
        self._online, self._target = self._streams("q_net", self._acting), self._streams("q_net_target", self._training)
        self._q_optimizer = self._optimizer(self._model.policy, parameters_of(self._online.networks))

    def _streams(self, name: str, watch: Watch) -> QStreams:
        module = self._member(name, (QNetwork, ExtQNetwork), watch)
        return QStreams(module, self._encode.width, int(self._model.action_space.n), watch)

    def _draw_noise(self) -> None:
        self._online.set_noise(True)
        self._target.set_noise(True)

    def _q_values(self, outputs: np.ndarray) -> np.ndarray:
        return outputs

    def _choose(self, inputs: np.ndarray, deterministic: bool, bias: np.ndarray | None = None) -> np.ndarray:
        self._online.set_noise(not deterministic)
        actions: np.ndarray = masked(self._q_values(self._online(inputs)), bias).argmax(axis=1)
        return actions

    def explore(self, observations: Observations) -> np.ndarray:
        return self._choose(self._encode(observations), deterministic=False)
