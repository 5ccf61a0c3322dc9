recommended: true
algorithms: [huber-sac]
envs: [HalfCheetah-v5, Hopper-v5, Walker2d-v5]
seeds: 3
timesteps: 100000
set: {eval_freq: 0}
