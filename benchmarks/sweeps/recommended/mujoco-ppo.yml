recommended: true
algorithms: [dual-clip-ppo]
envs: [HalfCheetah-v5, Hopper-v5, Walker2d-v5]
seeds: 3
timesteps: 1000000
set: {eval_freq: 0}
