format: 1
extends: dual-clip-ppo
sequence_length: [16, 32, 64]
