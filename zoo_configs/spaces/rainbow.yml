format: 1
# Its components stay on, and its noisy layers explore.
extends: categorical-dqn
without: [double_q, dueling, noisy, prioritized_replay, exploration_fraction, exploration_final_eps]
prioritized_replay_alpha: {low: 0.3, high: 0.8}
prioritized_replay_beta0: {low: 0.2, high: 1.0}
