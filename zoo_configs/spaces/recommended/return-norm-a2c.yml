format: 1
extends: dual-clip-ppo
without: [batch_size, n_epochs]
