recommended: true
algorithms: [discrete-sac, rainbow]
envs: [MountainCar-v0]
seeds: 3
config: configs/dqn.yml
set: {eval_freq: 0}
