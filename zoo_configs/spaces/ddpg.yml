format: 1
extends: sac
noise_type: [normal, ornstein-uhlenbeck]
noise_std: {low: 0.02, high: 0.7, log: true}
