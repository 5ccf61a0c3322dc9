"""Learning from an expert's actions."""

from torch import Tensor
from torch.nn.functional import one_hot


def margin_loss(q_values: Tensor, expert_actions: Tensor, margin: float) -> Tensor:
    """Return how far each row's expert action is from beating all others by ``margin`` (Hester et al., 2018)."""
    margins = margin * (1 - one_hot(expert_actions, q_values.shape[1]))
    return (q_values + margins).max(dim=1).values - q_values.gather(1, expert_actions[:, None]).squeeze(1)
