"""What a Q-network with a memory changes in the off-policy loop: it acts from a state, and replays sequences."""

from abc import abstractmethod
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
import torch
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy
from torch import Tensor

from sb3_ext._errors import OptionError
from sb3_ext._options import COUNT, Number, Rule
from sb3_ext.algorithms.dqn_base import QLearningLoop
from sb3_ext.buffers import adapter, masks
from sb3_ext.buffers.batches import Batch, UpdateResult, converted
from sb3_ext.buffers.sequences import SequenceReplayBuffer, Sequences
from sb3_ext.functional.observations import Observations, map_parts
from sb3_ext.functional.windows import sequence_errors
from sb3_ext.fused import OffPolicyTwin, Unsupported
from sb3_ext.loops.off_policy import OffPolicyLoop
from sb3_ext.policies import RecurrentDQNCnnPolicy, RecurrentDQNMultiInputPolicy, RecurrentDQNPolicy
from sb3_ext.policies.recurrent import RecurrentQNetwork

_POLICIES = {"Mlp": RecurrentDQNPolicy, "Cnn": RecurrentDQNCnnPolicy, "MultiInput": RecurrentDQNMultiInputPolicy}
_BUFFER_OPTIONS = ("replay_buffer_class", "replay_buffer_kwargs", "optimize_memory_usage")


class RecurrentLoop(QLearningLoop):
    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        f"{kind}{suffix}": policy for suffix in ("LstmPolicy", "Policy") for kind, policy in _POLICIES.items()
    }
    _rules: ClassVar[dict[str, Rule]] = {
        **QLearningLoop._rules,
        "sequence_length": COUNT,
        "burn_in": Number(at_least=0, whole=True),
    }
    _fixed_once_built = ()

    policy: RecurrentDQNPolicy
    q_net: RecurrentQNetwork
    q_net_target: RecurrentQNetwork
    sequence_length: int
    burn_in: int
    dueling = noisy = False
    _last_lstm_states: Any = None

    @abstractmethod
    def _update_along(self, sequences: Sequences, steps: Batch[Tensor]) -> UpdateResult[Tensor]:
        """One gradient step, with an error for each of ``steps``."""

    def _update(self, batch: Batch[Tensor]) -> UpdateResult[Tensor]:
        raise TypeError(f"{type(self).__name__} trains on sequences, and not on single transitions.")

    def _check_options(self) -> None:
        super()._check_options()
        if given := [name for name in _BUFFER_OPTIONS if getattr(self, name)]:
            raise OptionError(f"{given[0]} cannot be used with {type(self).__name__}, which replays sequences.")
        if not issubclass(self.policy_class, RecurrentDQNPolicy):
            raise OptionError(f"The policy must subclass sb3_ext.policies.RecurrentDQNPolicy; got {self.policy_class}.")

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_acted_from"]

    def _build_twin(self) -> OffPolicyTwin:
        raise Unsupported("an LSTM has no fused form")

    def _action_scorer(self) -> torch.nn.Module:
        return self.q_net.q_net

    def _choose(
        self, observation: Observations, state: Any, episode_start: Any, deterministic: bool, masks: np.ndarray | None
    ) -> tuple[np.ndarray, Any]:
        # The network always runs, so that the state moves on while the agent explores.
        actions, state = OffPolicyLoop._choose(self, observation, state, episode_start, True, masks)
        if not deterministic and (explores := np.random.random(actions.shape) < self.exploration_rate).any():
            actions = np.where(explores, self._random_actions(actions.size, masks).reshape(actions.shape), actions)
        return actions, state

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        return self._sample_legal_action(learning_starts, None)

    def _sample_legal_action(self, learning_starts: int, masks: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        assert self._last_obs is not None
        earlier = None if np.all(self._last_episode_starts) else self._last_lstm_states
        self._acted_from = self.policy.starting_state(earlier, self._last_episode_starts, self.n_envs)
        legal: dict[str, Any] = {} if masks is None else {"action_masks": masks}  # An override may not take them.
        actions, self._last_lstm_states = self.predict(self._last_obs, tuple(self._acted_from), **legal)
        if self.num_timesteps < learning_starts:
            actions = self._random_actions(self.n_envs, masks)
        return actions, self._offsets.actions_to_network(actions)

    def _store_transition(
        self, replay_buffer: ReplayBuffer, action: Any, new_obs: Any, reward: Any, dones: np.ndarray, infos: Any
    ) -> None:
        assert isinstance(replay_buffer, SequenceReplayBuffer)
        replay_buffer.states[replay_buffer.pos] = np.moveaxis(self._acted_from, 2, 0)
        super()._store_transition(replay_buffer, action, new_obs, reward, dones, infos)
        self._last_episode_starts = dones

    @cached_property
    def replay_buffer(self) -> ReplayBuffer:  # type: ignore[override]
        spaces = self.observation_space, self.action_space
        return SequenceReplayBuffer(self.buffer_size, *spaces, self.device, self.n_envs, self._state_shape())

    def _state_shape(self) -> tuple[int, ...]:
        return 2, self.q_net.lstm.num_layers, self.q_net.lstm.hidden_size

    def _buffer_as_configured(self) -> SequenceReplayBuffer:
        buffer = self.replay_buffer
        if not isinstance(buffer, SequenceReplayBuffer) or buffer.states.shape[2:] != self._state_shape():
            raise OptionError("The replay buffer does not hold sequences with the states of an LSTM of this size.")
        if buffer.buffer_size < self.sequence_length:
            raise OptionError(f"buffer_size must hold sequence_length={self.sequence_length} steps for each env.")
        if self.use_action_masks:
            masks.keep(buffer, int(self.action_space.n))  # type: ignore[attr-defined]
        alpha = self.prioritized_replay_alpha if self.prioritized_replay else 0.0
        buffer.configure(self.sequence_length, self.n_steps, alpha, self._beta())
        return buffer

    def _update_on_torch(self, buffer: ReplayBuffer, size: int) -> tuple[dict[str, float], Any, np.ndarray | None]:
        assert isinstance(buffer, SequenceReplayBuffer)
        starts, weights = buffer.draw(size)
        sequences = buffer.read(starts, weights, self.burn_in, self.gamma, self._vec_normalize_env)
        steps = sequences.steps
        if self._uses_curiosity():
            places = np.nonzero(sequences.is_real)[0], sequences.bootstrap_times
            reached = self._curiosity.flatten(map_parts(lambda part: part[places], sequences.observations))
            steps = steps._replace(rewards=self._with_bonus(steps.rewards, reached))
        logs, errors = self._update_along(sequences, converted(steps, self._tensor))
        if self.prioritized_replay:
            sizes = sequence_errors(adapter.as_array(errors[0]), sequences.is_real)
            buffer.update_priorities(starts, sizes, self.prioritized_replay_eps)
        return logs, None, None

    @property
    def _tensor(self) -> Any:
        return partial(torch.as_tensor, device=self.device)

    def _unroll(self, network: RecurrentQNetwork, sequences: Sequences) -> Tensor:
        """The action values along each sequence, from the stored state, refreshed by a burn-in without gradient."""

        def inputs(observations: Observations) -> Any:
            return self._offsets.observations_to_network(map_parts(self._tensor, observations))

        def state(stored: np.ndarray) -> Any:
            return tuple(self._tensor(np.moveaxis(stored, 0, 2).copy()))

        start = state(sequences.states)
        if sequences.burn_in is not None:
            with torch.no_grad():
                _, refreshed = network.remember(inputs(sequences.burn_in), state(sequences.burn_in_states))
            for part, fresh in zip(start, refreshed, strict=True):
                part[:, self._tensor(sequences.has_burn_in)] = fresh
        return network.unroll(inputs(sequences.observations), start)
