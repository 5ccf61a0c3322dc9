"""Tables and plots of a sweep's results. Nothing here imports torch or Optuna."""
