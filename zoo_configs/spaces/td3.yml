format: 1
extends: ddpg
policy_delay: [1, 2, 3]
target_policy_noise: {low: 0.05, high: 0.4}
