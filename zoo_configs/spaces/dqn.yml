format: 1
learning_rate: {low: 3.0e-5, high: 3.0e-3, log: true}
learning_rate.schedule: [constant, linear]
gamma: [0.9, 0.95, 0.98, 0.99, 0.995, 0.999]
batch_size: [32, 64, 128, 256]
buffer_size: [10000, 100000, 1000000]
train_freq: [1, 2, 4, 10]
target_update_interval: {low: 50, high: 10000, log: true}
exploration_fraction: {low: 0.02, high: 0.5}
exploration_final_eps: {low: 0.0, high: 0.15}
n_steps: [1, 3, 5]
policy_kwargs.net_arch: [[64, 64], [128, 128], [256, 256]]
