recommended: true
algorithms: [recurrent-sac, recurrent-td3]
envs: [benchmarks.tasks:RecallNumber-v0]
seeds: 3
episodes: 100
timesteps: 20000
set: {eval_freq: 0}
