recommended: true
algorithms: [dual-clip-ppo]
envs: [benchmarks.tasks:Recall-v0, benchmarks.tasks:RecallNumber-v0]
seeds: 3
episodes: 100
timesteps: 50000
set: {eval_freq: 0}
variants:
  no memory: {}
  frame_stack: {frame_stack: 4}
