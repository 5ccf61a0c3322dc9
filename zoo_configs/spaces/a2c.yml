format: 1
learning_rate: {low: 1.0e-5, high: 3.0e-3, log: true}
learning_rate.schedule: [constant, linear]
gamma: [0.9, 0.95, 0.98, 0.99, 0.995, 0.999]
gae_lambda: [0.8, 0.9, 0.95, 0.98, 1.0]
n_steps: [5, 8, 16, 32, 64, 128]
ent_coef: [0.0, 0.0001, 0.001, 0.01, 0.05]
vf_coef: {low: 0.1, high: 1.0}
max_grad_norm: {low: 0.3, high: 5.0, log: true}
normalize_advantage: [false, true]
use_rms_prop: [false, true]
policy_kwargs.net_arch: [[64, 64], [128, 128], [256, 256]]
policy_kwargs.activation_fn: [nn.Tanh, nn.ReLU]
