format: 1
extends: value-sac
without: [tau]
target_update_interval: {low: 50, high: 2000, log: true}
exploration_fraction: {low: 0.05, high: 0.5}
exploration_final_eps: {low: 0.0, high: 0.1}
