recommended: true
algorithms: [value-clip-ppo, return-norm-a2c]
envs: [benchmarks.plants:Heater-v0, benchmarks.plants:Warehouse-v0]
seeds: 2
timesteps: 100000
set: {eval_freq: 0}
