format: 1
extends: value-sac
policy_delay: [1, 2, 3]
