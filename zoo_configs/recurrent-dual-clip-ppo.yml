CartPole-v1:  # Measured.
  n_timesteps: 100000
  policy: MlpLstmPolicy
  n_envs: 8
  n_steps: 128
  batch_size: 256
  learning_rate: lin_0.002
  target_kl: 0.02
  previous_action: true
  normalize_observations: true
  normalize_returns: true
  policy_kwargs:
    net_arch: [64]
