format: 1
extends: dual-clip-ppo
policy_kwargs.net_arch: [[], [64], [64, 64]]
policy_kwargs.lstm_hidden_size: [32, 64, 128]
sequence_length: [8, 16, 32, 64]
previous_action: [false, true]
