recommended: true
algorithms: [recurrent-dual-clip-ppo]
envs: [benchmarks.tasks:CartPoleNoVel-v1]
seeds: 3
episodes: 100
timesteps: 100000
set: {eval_freq: 0}
