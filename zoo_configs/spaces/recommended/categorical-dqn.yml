format: 1
extends: double-dqn
n_atoms: [51, 101]
