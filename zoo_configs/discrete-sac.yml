CartPole-v1:
  n_timesteps: 40000
  policy: MlpPolicy
  learning_rate: lin_0.001
  n_steps: 10
  huber_delta: null
  # At lower ratios, some seeds' final policies fall short of 475.
  target_entropy_ratio: 0.85
