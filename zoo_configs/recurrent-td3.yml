Pendulum-v1:  # Measured.
  n_timesteps: 25000
  policy: MlpLstmPolicy
  n_envs: 4
  train_freq: 2
  learning_rate: lin_0.002_0.0002
  learning_starts: 1000
  n_steps: 3
  tau: 0.02
  noise_type: normal
  noise_std: 0.2
  target_policy_noise: 0.1
  previous_action: true
  normalize_observations: true
  normalize_returns: true
  layer_norm: true
  policy_kwargs:
    net_arch: [64, 64]
