"""The path from which the tests of the benchmarks import ``read_sweep``."""

from sb3_ext.tuning.sweeps.sweep_files import read_sweep

__all__ = ["read_sweep"]
