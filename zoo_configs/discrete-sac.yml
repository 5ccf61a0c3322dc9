CartPole-v1:
  n_timesteps: 50000
  policy: MlpPolicy
