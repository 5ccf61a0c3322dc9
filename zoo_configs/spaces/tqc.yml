format: 1
extends: sac
top_quantiles_to_drop_per_net: {low: 0, high: 5}
