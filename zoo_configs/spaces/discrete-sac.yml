format: 1
extends: huber-sac
batch_size: [32, 64, 128, 256]
target_entropy_ratio: {low: 0.05, high: 0.9}
critic_reduction: [mean, min]
