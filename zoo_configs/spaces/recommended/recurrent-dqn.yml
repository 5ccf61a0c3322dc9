format: 1
extends: double-dqn
batch_size: [16, 32, 64]
policy_kwargs.net_arch: [[64], [64, 64]]
sequence_length: [8, 16, 32]
