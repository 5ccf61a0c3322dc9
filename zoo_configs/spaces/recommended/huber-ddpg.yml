format: 1
extends: value-sac
noise_std: {low: 0.05, high: 0.5, log: true}
huber_delta: {low: 0.003, high: 1.0, log: true}
