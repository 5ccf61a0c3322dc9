recommended: true
algorithms: [discrete-sac, rainbow]
envs: [MountainCar-v0]
seeds: 2
config: configs/dqn.yml
set: {eval_freq: 0}
