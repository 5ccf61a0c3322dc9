recommended: true
algorithms: [huber-sac]
envs: [Walker2d-v5]
seeds: 3
timesteps: 100000
set: {eval_freq: 0}
variants:
  no normalisation: {normalize_observations: false, normalize_returns: false}
  no layer norm: {layer_norm: false}
  no policy delay: {policy_delay: 1}
  one-step returns: {n_steps: 1}
