CartPole-v1:
  n_timesteps: 40000
  policy: MlpPolicy
  learning_rate: lin_0.001
  n_steps: 3
