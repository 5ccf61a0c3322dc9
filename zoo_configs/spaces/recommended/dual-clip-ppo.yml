format: 1
learning_rate: {low: 0.0002, high: 0.005, log: true}
learning_rate.schedule: [linear_to_tenth]
gamma: [0.95, 0.98, 0.99, 0.995, 0.999]
gae_lambda: [0.85, 0.92, 0.95, 0.98]
batch_size: [64, 128, 256, 512]
n_epochs: [5, 10, 15]
ent_coef: [0.0, 0.001, 0.01]
policy_kwargs.activation_fn: [nn.Tanh, nn.ReLU]
