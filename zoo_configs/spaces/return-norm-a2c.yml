format: 1
extends: a2c
normalize_returns: [false, true]
