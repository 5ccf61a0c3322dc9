# Each addition alone, on Tianshou's recipe without them, which SB3's PPO can run.
algorithms: [dual-clip-ppo]
envs: [HalfCheetah-v5, Hopper-v5]
seeds: 5
timesteps: 200000
episodes: 10
set: {normalize_returns: false, recompute_advantage: false, eval_freq: 0}
variants:
  plain: {}
  normalize-returns: {normalize_returns: true}
  recompute-advantage: {recompute_advantage: true}
  dual-clip: {dual_clip: 3}
  value-clip: {value_clip: 0.2}
  # The value clip is in the critic's units, so ValueClipPPO pairs it with the normalisation.
  value-clip-normalized: {value_clip: 0.2, normalize_returns: true}
