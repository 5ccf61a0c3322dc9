# The steps of RL Zoo's PPO.
CartPole-v1: {n_timesteps: 100000}
Acrobot-v1: {n_timesteps: 1000000}
Pendulum-v1: {n_timesteps: 100000}
LunarLander-v3: {n_timesteps: 1000000}
LunarLanderContinuous-v3: {n_timesteps: 1000000}
MountainCar-v0: {n_timesteps: 1000000}
MountainCarContinuous-v0: {n_timesteps: 20000}
