format: 1
# v_min and v_max follow from the env's rewards, so the config gives them.
extends: double-dqn
without: [huber_delta]
n_atoms: [21, 51, 101]
min_probability: [0.0, 1.0e-5]
