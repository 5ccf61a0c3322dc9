"""An Optuna study that many workers share: its database, its definition, and its queue of trials."""
