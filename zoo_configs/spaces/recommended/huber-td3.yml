format: 1
extends: double-dqn
