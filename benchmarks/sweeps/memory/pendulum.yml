recommended: true
algorithms: [recurrent-sac, recurrent-td3]
envs: [benchmarks.tasks:PendulumNoVel-v1]
seeds: 3
episodes: 100
timesteps: 50000
set: {eval_freq: 0}
