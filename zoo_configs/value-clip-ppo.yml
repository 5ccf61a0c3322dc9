CartPole-v1:  # Measured.
  n_timesteps: 100000
  policy: MlpPolicy
  n_envs: 4
  n_steps: 256
  learning_rate: lin_0.0005
  gamma: 0.98
  gae_lambda: 0.9

Acrobot-v1:  # Measured.
  n_timesteps: 500000
  policy: MlpPolicy
  n_envs: 16
  n_steps: 256
  batch_size: 256
  n_epochs: 8
  learning_rate: lin_0.002
  gae_lambda: 0.9
  ent_coef: 0.005

MountainCar-v0:  # Measured.
  n_timesteps: 600000
  policy: MlpPolicy
  n_envs: 16
  n_steps: 64
  batch_size: 128
  n_epochs: 4
  learning_rate: lin_0.002
  ent_coef: 0.003
  normalize:
    norm_reward: false

LunarLander-v3:  # Measured.
  n_timesteps: 700000
  policy: MlpPolicy
  n_envs: 16
  n_steps: 256
  batch_size: 256
  learning_rate: lin_0.002
  gamma: 0.995
  ent_coef: 0.01
  normalize:
    norm_reward: false

Pendulum-v1:  # Measured.
  n_timesteps: 98304
  policy: MlpPolicy
  n_envs: 4
  n_steps: 512
  learning_rate: lin_0.003
  gamma: 0.95
  gae_lambda: 0.9
  recompute_advantage: true

MountainCarContinuous-v0:  # Measured.
  n_timesteps: 19968
  policy: MlpPolicy
  n_envs: 8
  n_steps: 32
  batch_size: 256
  learning_rate: lin_0.001
  gamma: 0.9999
  use_sde: true  # Noise that lasts can swing the car up. It runs on torch.
  normalize:
    norm_reward: false
  policy_kwargs:
    log_std_init: -1
    ortho_init: false

LunarLanderContinuous-v3:  # Measured.
  n_timesteps: 819200
  policy: MlpPolicy
  n_envs: 16
  n_steps: 256
  batch_size: 256
  learning_rate: lin_0.001
  gamma: 0.995
  gae_lambda: 0.97
  normalize:
    norm_reward: false
  policy_kwargs:
    log_std_init: -0.5
