format: 1
extends: huber-ddpg
target_policy_noise: {low: 0.03, high: 0.3, log: true}
