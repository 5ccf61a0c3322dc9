recommended: true
algorithms: [huber-sac, huber-td3]
envs:
  - benchmarks.plants:Battery-v0
  - benchmarks.plants:Heater-v0
  - benchmarks.plants:Compressor-v0
  - benchmarks.plants:Warehouse-v0
  - benchmarks.plants:Crane-v0
seeds: 5
timesteps: 30000
set: {eval_freq: 0}
