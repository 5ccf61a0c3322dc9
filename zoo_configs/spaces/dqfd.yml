format: 1
extends: double-dqn
n_steps: [3, 5, 10, 20]
margin: {low: 0.05, high: 5.0, log: true}
margin_coef: {low: 0.1, high: 10.0, log: true}
n_step_coef: [0.0, 0.5, 1.0]
l2_coef: [0.0, 1.0e-5, 1.0e-4]
pretrain_steps: [500, 2000, 10000]
demo_ratio: [null, 0.1, 0.25, 0.5]
demo_priority_bonus: [0.1, 1.0]
