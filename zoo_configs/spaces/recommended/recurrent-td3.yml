format: 1
extends: huber-td3
batch_size: [8, 16, 32]
policy_kwargs.net_arch: [[64], [64, 64], [128, 128]]
sequence_length: [8, 16, 32]
