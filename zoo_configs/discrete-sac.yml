CartPole-v1:  # Measured.
  n_timesteps: 40000
  policy: MlpPolicy
  learning_rate: lin_0.001
  n_steps: 10
  huber_delta: null
  # At lower ratios, some seeds' final policies fall short of 475.
  target_entropy_ratio: 0.85

Acrobot-v1:  # Measured.
  n_timesteps: 300000
  policy: MlpPolicy
  n_envs: 4
  learning_rate: lin_0.003
  batch_size: 128
  tau: 0.05
  huber_delta: null
  target_entropy_ratio: 0.4
  policy_kwargs:
    net_arch: [64, 64, 64, 64]

MountainCar-v0:  # Measured.
  n_timesteps: 200000
  policy: MlpPolicy
  n_envs: 4
  learning_rate: lin_0.002
  batch_size: 128
  n_steps: 8
  tau: 1.0
  target_update_interval: 300
  normalize:
    norm_reward: false

LunarLander-v3:  # Measured.
  n_timesteps: 300000
  policy: MlpPolicy
  n_envs: 4
  learning_rate: lin_0.002
  batch_size: 128
  buffer_size: 40000
  tau: 0.05
  gamma: 0.995
  n_steps: 2
  huber_delta: null
  target_entropy_ratio: 0.3
  normalize:
    norm_reward: false
