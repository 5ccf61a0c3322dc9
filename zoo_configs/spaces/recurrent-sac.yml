format: 1
extends: huber-sac
batch_size: [8, 16, 32]
gradient_steps: [1, 2]
policy_kwargs.net_arch: [[64], [64, 64], [128, 128]]
policy_kwargs.lstm_hidden_size: [32, 64, 128]
sequence_length: [8, 16, 32]
burn_in: [4, 8, 16]
previous_action: [false, true]
