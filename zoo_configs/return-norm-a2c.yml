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
  learning_rate: lin_0.003
  gae_lambda: 0.8
  ent_coef: 0.02
  normalize_advantage: true

MountainCar-v0:  # Measured.
  n_timesteps: 960000
  policy: MlpPolicy
  n_envs: 32
  n_steps: 5
  learning_rate: lin_0.005
  ent_coef: 0.02
  max_grad_norm: 100.0
  normalize:
    norm_reward: false

LunarLander-v3:  # Measured.
  n_timesteps: 200000
  policy: MlpPolicy
  n_envs: 4
  n_steps: 16
  learning_rate: lin_0.00049
  gamma: 0.995
  gae_lambda: 0.9
  ent_coef: 0.003
  max_grad_norm: 100.0
  normalize_advantage: true
  normalize_returns: false
  use_rms_prop: false
  normalize:
    norm_reward: false
  policy_kwargs:
    net_arch: [64, 64, 64]
