format: 1
extends: value-sac
target_entropy_ratio: {low: 0.1, high: 0.8}
critic_reduction: [mean, min]
