CartPole-v1:  # Measured.
  n_timesteps: 50000
  policy: MlpPolicy
  learning_rate: lin_0.001
  learning_starts: 1000
  batch_size: 128
  target_update_interval: 250
  n_steps: 10
  huber_delta: null
  exploration_fraction: 0.2
  exploration_final_eps: 0.02
  normalize:
    norm_reward: false

Acrobot-v1:  # Measured.
  n_timesteps: 100000
  policy: MlpPolicy
  n_envs: 2
  learning_rate: lin_0.003
  learning_starts: 1000
  batch_size: 128
  train_freq: 1
  target_update_interval: 100
  exploration_fraction: 0.3
  exploration_final_eps: 0.1
  double_q: false
  huber_delta: null
  policy_kwargs:
    net_arch: [64, 64, 64]

MountainCar-v0:  # Measured.
  n_timesteps: 120000
  policy: MlpPolicy
  learning_rate: lin_0.002
  learning_starts: 1000
  buffer_size: 30000
  batch_size: 128
  target_update_interval: 600
  n_steps: 5
  huber_delta: 10
  exploration_fraction: 0.2
  exploration_final_eps: 0.02
  normalize:
    norm_reward: false

LunarLander-v3:  # Measured.
  n_timesteps: 100000
  policy: MlpPolicy
  n_envs: 4
  learning_rate: lin_0.001
  learning_starts: 1000
  buffer_size: 50000
  batch_size: 128
  train_freq: 1
  target_update_interval: 250
  n_steps: 3
  huber_delta: 10
  exploration_fraction: 0.15
  gamma: 0.995
  dueling: true
  policy_kwargs:
    net_arch: [128, 128]
