recommended: true
algorithms: [recurrent-dqn]
envs: [benchmarks.plants:DiscreteHeater-v0, benchmarks.plants:DiscreteWarehouse-v0]
seeds: 1
timesteps: 30000
set: {eval_freq: 0}
