# The settings under which CleanRL published its C51 scores.
CartPole-v1: &cleanrl  # Measured.
  n_timesteps: 500000
  policy: MlpPolicy
  n_atoms: 101
  v_min: -100
  v_max: 100
  learning_rate: 0.00025
  batch_size: 128
  buffer_size: 10000
  learning_starts: 10000
  train_freq: 10
  target_update_interval: 500
  exploration_fraction: 0.5
  max_grad_norm: .inf
  policy_kwargs:
    net_arch: [120, 84]
    optimizer_kwargs:
      eps: 0.000078125  # 0.01 / batch_size

Acrobot-v1: *cleanrl  # Measured.

MountainCar-v0:  # Measured.
  <<: *cleanrl
  min_probability: 0.00001  # CleanRL has this on every task. Here, trial runs learned nothing without it.

# Our own: CleanRL publishes no C51 score on this task.
LunarLander-v3:  # Measured.
  n_timesteps: 100000
  policy: MlpPolicy
  n_envs: 2
  learning_rate: lin_0.002
  learning_starts: 1000
  buffer_size: 50000
  batch_size: 128
  train_freq: 1
  target_update_interval: 250
  n_steps: 5
  exploration_fraction: 0.15
  gamma: 0.995
  v_min: -100
  v_max: 200
  exploration_final_eps: 0.02
  normalize:
    norm_reward: false
  policy_kwargs:
    net_arch: [64, 64]
