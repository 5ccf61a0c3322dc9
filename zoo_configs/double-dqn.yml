CartPole-v1:
  n_timesteps: 60000
  policy: MlpPolicy
  learning_rate: lin_0.001
  learning_starts: 1000
  batch_size: 64
  train_freq: 2
  target_update_interval: 200
  n_steps: 3
  huber_delta: 10
  exploration_fraction: 0.2
