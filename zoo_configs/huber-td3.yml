Pendulum-v1:
  n_timesteps: 30000
  policy: MlpPolicy
  gamma: 0.98
  learning_starts: 2000
  batch_size: 128
  noise_type: normal
  noise_std: 0.1
  policy_kwargs:
    net_arch: [64, 64]
