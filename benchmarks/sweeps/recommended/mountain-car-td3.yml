recommended: true
algorithms: [huber-td3]
envs: [MountainCarContinuous-v0]
seeds: 2
config: configs/td3.yml
set: {eval_freq: 0}
