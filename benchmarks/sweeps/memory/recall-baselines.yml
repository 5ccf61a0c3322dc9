recommended: true
algorithms: [huber-sac, huber-td3]
envs: [benchmarks.tasks:RecallNumber-v0]
seeds: 3
episodes: 100
timesteps: 20000
set: {eval_freq: 0}
variants:
  no memory: {}
  frame_stack: {frame_stack: 4}
