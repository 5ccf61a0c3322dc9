HalfCheetah-v5: {n_timesteps: 100000}
benchmarks.plants:Crane-v0: {n_timesteps: 30000}
