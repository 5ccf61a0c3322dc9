recommended: true
algorithms: [dual-clip-ppo]
envs:
  - benchmarks.plants:Battery-v0
  - benchmarks.plants:Heater-v0
  - benchmarks.plants:Compressor-v0
  - benchmarks.plants:Warehouse-v0
  - benchmarks.plants:Crane-v0
  - benchmarks.plants:DiscreteBattery-v0
  - benchmarks.plants:DiscreteHeater-v0
  - benchmarks.plants:DiscreteCompressor-v0
  - benchmarks.plants:DiscreteWarehouse-v0
  - benchmarks.plants:DiscreteCrane-v0
seeds: 5
timesteps: 100000
set: {eval_freq: 0}
