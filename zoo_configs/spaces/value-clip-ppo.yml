format: 1
extends: dual-clip-ppo
dual_clip: [null, 3.0]
value_clip: {low: 0.05, high: 2.0, log: true}
