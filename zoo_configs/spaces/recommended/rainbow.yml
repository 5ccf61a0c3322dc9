format: 1
extends: categorical-dqn
without: [exploration_fraction, exploration_final_eps]
prioritized_replay_alpha: {low: 0.1, high: 0.7}
