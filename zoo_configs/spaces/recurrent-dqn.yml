format: 1
extends: double-dqn
without: [dueling, noisy, buffer_size]
policy_kwargs.net_arch: [[], [64], [64, 64]]
policy_kwargs.lstm_hidden_size: [32, 64, 128]
sequence_length: [8, 16, 32]
burn_in: [0, 4, 8]
