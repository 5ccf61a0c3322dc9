format: 1
extends: ppo
dual_clip: [1.5, 2.0, 3.0, 5.0, 10.0]
value_clip: [null, 0.2, 1.0]
normalize_returns: [false, true]
recompute_advantage: [false, true]
schedule_per_minibatch: [false, true]
rnd_coef: [0.0, 0.01, 0.3]
