"""DQN with an LSTM, trained on replayed sequences."""

from functools import partial
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy
from torch import Tensor
from typing_extensions import Unpack

from sb3_ext._errors import OptionError
from sb3_ext._options import COUNT, FLAG, POSITIVE, Number
from sb3_ext.algorithms.dqn_base import DQNBase
from sb3_ext.algorithms.kwargs import DQNKwargs
from sb3_ext.buffers.batches import UpdateResult
from sb3_ext.buffers.sequences import SequenceReplayBuffer, Sequences
from sb3_ext.functional.critics import bootstrapped_target
from sb3_ext.functional.masks import masked
from sb3_ext.functional.observations import Observations, map_parts
from sb3_ext.functional.optimization import optimizer_step
from sb3_ext.loops.backend import Backend
from sb3_ext.loops.samplers import SequenceSampler
from sb3_ext.loops.vector_env import AnyEnv
from sb3_ext.policies import RecurrentDQNCnnPolicy, RecurrentDQNMultiInputPolicy, RecurrentDQNPolicy
from sb3_ext.policies.recurrent import RecurrentQNetwork

_POLICIES = {"Mlp": RecurrentDQNPolicy, "Cnn": RecurrentDQNCnnPolicy, "MultiInput": RecurrentDQNMultiInputPolicy}
_BUFFER_OPTIONS = ("replay_buffer_class", "replay_buffer_kwargs", "optimize_memory_usage")


class RecurrentDQN(DQNBase):
    """DQN with a memory, replayed as in R2D2 (Kapturowski et al., 2019, https://openreview.net/forum?id=r1lyTjAqYX).

    Takes ``stable_baselines3.DQN``'s arguments as keywords, other than those that choose a replay buffer, and the
    ``prioritized_replay`` options. ``batch_size`` counts sequences. Four defaults differ from DQN's:
    ``learning_rate=1e-3``, ``target_update_interval=250``, ``n_steps=3`` and ``buffer_size=100_000``.
    It also takes ``normalize_observations``, ``normalize_returns`` and ``layer_norm``.

    :param policy: ``"MlpLstmPolicy"``, ``"CnnLstmPolicy"``, ``"MultiInputLstmPolicy"``, or a class
    :param sequence_length: the steps of a sequence, and so the furthest that a gradient reaches back
    :param burn_in: steps before a sequence that refresh its stored state, without gradient
    :param double_q: let the trained network choose the next action, and the target network value it
    :param huber_delta: the error beyond which the loss grows linearly; ``None`` for half the squared error
    :param backend: an LSTM always runs on torch
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        f"{kind}{suffix}": policy for suffix in ("LstmPolicy", "Policy") for kind, policy in _POLICIES.items()
    }
    _loads = ("RecurrentDQN",)
    _sampler_class = SequenceSampler
    _changed_defaults: ClassVar[DQNKwargs] = {
        "learning_rate": 1e-3,
        "target_update_interval": 250,
        "n_steps": 3,
        "buffer_size": 100_000,
    }

    policy: RecurrentDQNPolicy
    q_net: RecurrentQNetwork
    q_net_target: RecurrentQNetwork
    dueling = noisy = False
    _last_lstm_states: Any = None

    def __init__(
        self,
        policy: str | type[RecurrentDQNPolicy],
        env: AnyEnv | str,
        *,
        sequence_length: Annotated[int, COUNT] = 16,
        burn_in: Annotated[int, Number(at_least=0, whole=True)] = 8,
        double_q: Annotated[bool, FLAG] = True,
        huber_delta: Annotated[float | None, POSITIVE] = 1.0,
        backend: Backend = "auto",
        **kwargs: Unpack[DQNKwargs],
    ) -> None:
        self.sequence_length = sequence_length
        self.burn_in = burn_in
        self.double_q = double_q
        self.huber_delta = huber_delta
        self.backend = backend
        super().__init__(policy, env, **self._sb3_kwargs(self._changed_defaults | kwargs))

    def _update(self, sequences: Sequences) -> UpdateResult:
        steps = sequences.steps
        rows, times = sequences.is_real.nonzero()
        q_values = self._unroll(self.q_net, sequences)
        with torch.no_grad():
            next_q_values = self._unroll(self.q_net_target, sequences)[rows, sequences.bootstrap_times]
            selection_q = q_values[rows, sequences.bootstrap_times] if self.double_q else next_q_values
            best = masked(selection_q, steps.next_mask_bias).argmax(dim=1, keepdim=True)
            targets = bootstrapped_target(steps.rewards, steps.discounts, next_q_values.gather(1, best).squeeze(1))

        taken = q_values[rows, times].gather(1, steps.actions).T
        loss, errors = self.compute_critic_loss(steps, taken, targets), taken - targets
        return UpdateResult({"loss": optimizer_step(self.policy.optimizer, loss, "loss", self.max_grad_norm)}, errors)

    def _unroll(self, network: RecurrentQNetwork, sequences: Sequences) -> Tensor:
        """Return the action values along each sequence, from a stored state that the burn-in has refreshed."""
        tensor = partial(torch.as_tensor, device=self.device)

        def inputs(observations: Observations) -> Any:
            return self._offsets.observations_to_network(map_parts(tensor, observations))

        def state(stored: np.ndarray) -> Any:
            return tuple(tensor(np.moveaxis(stored, 0, 2).copy()))

        start = state(sequences.states)
        if sequences.burn_in is not None:
            with torch.no_grad():
                _, refreshed = network.encode(inputs(sequences.burn_in), state(sequences.burn_in_states))
            for part, fresh in zip(start, refreshed, strict=True):
                part[:, tensor(sequences.has_burn_in)] = fresh
        return network.unroll(inputs(sequences.observations), start)

    def _check_options(self) -> None:
        super()._check_options()
        if given := [name for name in _BUFFER_OPTIONS if getattr(self, name)]:
            raise OptionError(f"{given[0]} cannot be used with {type(self).__name__}, which replays sequences.")
        if not issubclass(self.policy_class, RecurrentDQNPolicy):
            raise OptionError(f"The policy must subclass sb3_ext.policies.RecurrentDQNPolicy; got {self.policy_class}.")

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_state_before_step"]

    def _masked_module(self) -> torch.nn.Module:
        return self.q_net.q_net

    def _predict(
        self, observation: Observations, state: Any, episode_start: Any, deterministic: bool, masks: np.ndarray | None
    ) -> tuple[np.ndarray, Any]:
        # The network always runs, so that the state moves on while the agent explores.
        actions, state = super()._predict(observation, state, episode_start, True, masks)
        if (
            not deterministic
            and (explores := self._exploration_rng.random(actions.shape) < self.exploration_rate).any()
        ):
            actions = np.where(explores, self._random_actions(actions.size, masks).reshape(actions.shape), actions)
        return actions, state

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        return self._sample_legal_action(learning_starts, None)

    def _sample_legal_action(self, learning_starts: int, masks: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        assert self._last_obs is not None
        earlier = None if np.all(self._last_episode_starts) else self._last_lstm_states
        self._state_before_step = self.policy.starting_state(earlier, self._last_episode_starts, self.n_envs)
        legal: dict[str, Any] = {} if masks is None else {"action_masks": masks}  # An override may not take them.
        actions, self._last_lstm_states = self.predict(self._last_obs, tuple(self._state_before_step), **legal)
        if self.num_timesteps < learning_starts:
            actions = self._random_actions(self.n_envs, masks)
        return actions, self._offsets.actions_to_network(actions)

    def _store_transition(
        self, replay_buffer: ReplayBuffer, action: Any, new_obs: Any, reward: Any, dones: np.ndarray, infos: Any
    ) -> None:
        assert isinstance(replay_buffer, SequenceReplayBuffer)
        replay_buffer.states[replay_buffer.pos] = np.moveaxis(self._state_before_step, 2, 0)
        super()._store_transition(replay_buffer, action, new_obs, reward, dones, infos)
        self._last_episode_starts = dones

    def _state_shape(self) -> tuple[int, ...]:
        return 2, self.q_net.lstm.num_layers, self.q_net.lstm.hidden_size
