format: 1
extends: ppo
policy_kwargs.net_arch: [[64], [64, 64], [256, 256]]
policy_kwargs.lstm_hidden_size: [32, 64, 128, 256]
