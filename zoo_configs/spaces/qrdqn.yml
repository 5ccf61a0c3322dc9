format: 1
extends: dqn
policy_kwargs.n_quantiles: [10, 50, 200]
