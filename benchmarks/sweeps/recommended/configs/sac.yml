# The steps of RL Zoo's SAC.
Pendulum-v1: {n_timesteps: 20000}
LunarLanderContinuous-v3: {n_timesteps: 500000}
MountainCarContinuous-v0: {n_timesteps: 50000}
