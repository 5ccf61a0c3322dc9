CartPole-v1:  # Measured.
  n_timesteps: 200000
  policy: MlpPolicy
  n_envs: 8
  learning_rate: lin_0.0007

Acrobot-v1:  # Measured.
  n_timesteps: 499712
  policy: MlpPolicy
  n_envs: 16
  n_steps: 16
  learning_rate: lin_0.002
  gae_lambda: 0.9
  normalize:
    norm_reward: false
