format: 1
learning_rate: {low: 0.0002, high: 0.004, log: true}
learning_rate.schedule: [linear_to_tenth]
gamma: [0.95, 0.98, 0.99, 0.995]
batch_size: [64, 128, 256]
gradient_steps: [1, 2, 4]
n_steps: [1, 2, 3, 5]
tau: {low: 0.003, high: 0.06, log: true}
policy_kwargs.net_arch: [[64, 64], [128, 128], [256, 256]]
