# The steps of RL Zoo's DQN.
CartPole-v1: {n_timesteps: 50000}
Acrobot-v1: {n_timesteps: 100000}
LunarLander-v3: {n_timesteps: 100000}
MountainCar-v0: {n_timesteps: 120000}
