"""Support for the repos that RL Zoo and huggingface_sb3 publish, which hold pickles and no manifest."""
