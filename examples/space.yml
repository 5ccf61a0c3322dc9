# sb3-ext tune dual-clip-ppo CartPole-v1 --space examples/space.yml
format: 1
extends: dual-clip-ppo
without: [max_grad_norm, policy_kwargs.activation_fn]
learning_rate: {low: 0.0001, high: 0.01, log: true}
n_epochs: {low: 2, high: 12, step: 2}
policy_kwargs.net_arch: [[32], [64, 64], {pi: [32], vf: [128, 128]}]
