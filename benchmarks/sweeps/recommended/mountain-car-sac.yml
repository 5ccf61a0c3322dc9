recommended: true
algorithms: [huber-sac]
envs: [MountainCarContinuous-v0]
seeds: 2
config: configs/sac.yml
set: {eval_freq: 0}
