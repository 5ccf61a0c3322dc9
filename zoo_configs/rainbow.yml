CartPole-v1:
  n_timesteps: 50000
  policy: MlpPolicy
  v_min: 0
  v_max: 100
  learning_rate: lin_0.001
  learning_starts: 1000
  batch_size: 64
  target_update_interval: 200
  exploration_initial_eps: 0  # The noisy layers explore.
  exploration_final_eps: 0
