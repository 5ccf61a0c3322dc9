format: 1
extends: double-dqn
margin: {low: 0.01, high: 1.0, log: true}
pretrain_steps: [500, 2000, 10000]
n_steps: [3, 5, 10]
