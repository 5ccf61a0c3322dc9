format: 1
extends: sac
huber_delta: [null, 1.0, 5.0, 10.0, 100.0]
critic_learning_rate: [null, 0.0003, 0.001, 0.003]
prioritized_replay: [false, true]
rnd_coef: [0.0, 0.01, 0.3]
