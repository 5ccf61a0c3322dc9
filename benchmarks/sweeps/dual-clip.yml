# Three times the epochs and ten times the rate, so that ratios pass the dual clip.
algorithms: [dual-clip-ppo]
envs: [HalfCheetah-v5]
seeds: 10
timesteps: 100000
episodes: 10
set: {n_epochs: 30, learning_rate: 0.003, recompute_advantage: false, eval_freq: 0}
variants:
  plain: {}
  dual-clip: {dual_clip: 3}
