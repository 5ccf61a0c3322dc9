# First: sb3-ext record benchmarks.tasks:push_along --env MountainCarContinuous-v0 --episodes 10 --out expert.npz
recommended: true
algorithms: [huber-sac]
envs: [MountainCarContinuous-v0]
seeds: 3
episodes: 100
timesteps: 50000
set: {eval_freq: 0}
variants:
  demonstrations: {demonstrations: expert.npz}
  no demonstrations: {}
  frame_stack: {demonstrations: expert.npz, frame_stack: 4}
