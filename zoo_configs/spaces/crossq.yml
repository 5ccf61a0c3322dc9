format: 1
extends: sac
without: [tau]
policy_delay: [1, 2, 3]
