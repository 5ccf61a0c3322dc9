recommended: true
algorithms: [double-dqn, categorical-dqn]
envs: [benchmarks.plants:DiscreteHeater-v0, benchmarks.plants:DiscreteWarehouse-v0]
seeds: 2
timesteps: 30000
set: {eval_freq: 0}
