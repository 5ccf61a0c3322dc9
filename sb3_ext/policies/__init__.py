"""The policies of the algorithms that have no counterpart in SB3. The names in ``__all__`` are public."""

from sb3_ext.policies.discrete_sac import DiscreteSACCnnPolicy, DiscreteSACMultiInputPolicy, DiscreteSACPolicy

__all__ = ["DiscreteSACCnnPolicy", "DiscreteSACMultiInputPolicy", "DiscreteSACPolicy"]
