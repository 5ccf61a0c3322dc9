format: 1
extends: ppo
without: [n_epochs, clip_range, ent_coef, max_grad_norm]
target_kl: {low: 0.001, high: 0.1, log: true}
n_critic_updates: [5, 10, 20, 30]
cg_max_steps: [10, 15, 25]
