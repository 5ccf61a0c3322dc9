format: 1
extends: dual-clip-ppo
value_clip: {low: 0.05, high: 2.0, log: true}
