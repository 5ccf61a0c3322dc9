format: 1
extends: dual-clip-ppo
without: [batch_size, n_epochs, policy_kwargs]
n_steps: [4, 8, 16, 32]
