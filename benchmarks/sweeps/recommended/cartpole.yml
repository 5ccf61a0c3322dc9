recommended: true
algorithms: [discrete-sac]
envs: [CartPole-v1]
seeds: 20
timesteps: 50000
episodes: 100
set: {eval_freq: 0}
