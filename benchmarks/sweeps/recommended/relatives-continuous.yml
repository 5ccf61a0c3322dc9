recommended: true
algorithms: [value-sac, huber-ddpg]
envs: [benchmarks.plants:Heater-v0, benchmarks.plants:Warehouse-v0]
seeds: 2
timesteps: 30000
set: {eval_freq: 0}
