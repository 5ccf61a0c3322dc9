format: 1
learning_rate: {low: 3.0e-5, high: 3.0e-3, log: true}
learning_rate.schedule: [constant, linear]
gamma: [0.9, 0.95, 0.98, 0.99, 0.995, 0.999]
batch_size: [64, 128, 256, 512]
tau: {low: 0.001, high: 0.05, log: true}
train_freq: [1, 4, 16]
gradient_steps: [1, -1]  # -1 is one for each step taken.
n_steps: [1, 3, 5]
policy_kwargs.net_arch: [[64, 64], [128, 128], [256, 256]]
