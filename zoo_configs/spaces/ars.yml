format: 1
learning_rate: {low: 0.001, high: 0.1, log: true}
delta_std: {low: 0.01, high: 0.3, log: true}
n_delta: [8, 16, 32, 64]
n_top: [2, 4, 8]
zero_policy: [false, true]
