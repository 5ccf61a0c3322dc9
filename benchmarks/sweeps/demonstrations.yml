# The file is from: sb3-ext record benchmarks.tasks:push_along --env MountainCarContinuous-v0 --episodes 10
recommended: true
algorithms: [huber-sac]
envs: [MountainCarContinuous-v0]
seeds: 3
episodes: 100
timesteps: 50000
set: {eval_freq: 0}
variants:
  demonstrations: {demonstrations: benchmarks/sweeps/mountain-car.npz}
  no demonstrations: {}
  demonstrations and frame_stack: {demonstrations: benchmarks/sweeps/mountain-car.npz, frame_stack: 4}
