recommended: true
algorithms: [dual-clip-ppo]
envs: [MountainCar-v0, MountainCarContinuous-v0]
seeds: 2
config: configs/ppo.yml
set: {eval_freq: 0}
