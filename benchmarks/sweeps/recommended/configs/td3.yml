# The steps of RL Zoo's TD3.
Pendulum-v1: {n_timesteps: 20000}
LunarLanderContinuous-v3: {n_timesteps: 300000}
MountainCarContinuous-v0: {n_timesteps: 300000}
