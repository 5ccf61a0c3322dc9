recommended: true
algorithms: [discrete-sac, rainbow]
envs:
  - benchmarks.plants:DiscreteBattery-v0
  - benchmarks.plants:DiscreteHeater-v0
  - benchmarks.plants:DiscreteCompressor-v0
  - benchmarks.plants:DiscreteWarehouse-v0
  - benchmarks.plants:DiscreteCrane-v0
seeds: 5
timesteps: 30000
set: {eval_freq: 0}
