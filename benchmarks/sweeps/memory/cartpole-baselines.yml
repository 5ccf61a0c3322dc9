recommended: true
algorithms: [dual-clip-ppo]
envs: [benchmarks.tasks:CartPoleNoVel-v1]
seeds: 3
episodes: 100
timesteps: 100000
set: {eval_freq: 0}
variants:
  no memory: {}
  frame_stack: {frame_stack: 4}
