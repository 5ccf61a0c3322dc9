format: 1
extends: dqn
double_q: [false, true]
dueling: [false, true]
noisy: [false, true]
huber_delta: [null, 1.0, 5.0, 10.0, 100.0]
prioritized_replay: [false, true]
rnd_coef: [0.0, 0.01, 0.3]
