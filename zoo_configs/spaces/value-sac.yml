format: 1
extends: huber-sac
reward_scale: {low: 0.1, high: 20.0, log: true}
