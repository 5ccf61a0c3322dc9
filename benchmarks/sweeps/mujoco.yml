# The shipped configs, which are Tianshou's recipe.
algorithms: [dual-clip-ppo]
envs: [HalfCheetah-v5, Hopper-v5, Walker2d-v5]
seeds: 5
set: {eval_episodes: 10}
