"""Private. The fused backend: Numba kernels that train plain MLP policies in place, on torch's own memory.

A *twin* stands beside a model and does its acting and updating. Importing this module does not import Numba.
"""

from sb3_ext.fused.interface import ActorCriticTwin, FusedTwin, OffPolicyTwin, Unsupported

__all__ = ["ActorCriticTwin", "FusedTwin", "OffPolicyTwin", "Unsupported"]
