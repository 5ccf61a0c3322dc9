"""Putting layer normalisation (Ba et al., 2016) into a policy that has been built, whatever its class."""

from collections.abc import Iterator

from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, NatureCNN
from torch import nn

# The last linear layer of these is hidden too, since a head follows them.
_BODIES = ("mlp_extractor", "latent_pi")
_LIBRARIES = ("stable_baselines3.", "sb3_ext.")


def insert_layer_norms(policy: nn.Module) -> int:
    """Add a ``LayerNorm`` between each hidden linear layer and its activation, and return how many were added."""
    norms, activation = {}, getattr(policy, "activation_fn", None)
    for layers, is_body in dict(_stacks(policy)).items():
        linear = [index for index, layer in enumerate(layers) if isinstance(layer, nn.Linear)]
        for index in reversed(linear if is_body else linear[:-1]):
            following = type(layers[index + 1]) if index + 1 < len(layers) else None
            if following and (following is activation or following.__module__ == nn.ReLU.__module__):
                *_, last = layers[index].parameters()
                norms[last] = nn.LayerNorm(len(last), device=last.device)
                layers.insert(index + 1, norms[last])
    for optimizer in filter(None, (vars(module).get("optimizer") for module in policy.modules())):
        for group in optimizer.param_groups:  # The order stays that of `parameters()`.
            followed = (
                [weight, *(norms[weight].parameters() if weight in norms else ())] for weight in group["params"]
            )
            group["params"] = [weight for weights in followed for weight in weights]
    return len(norms)


def _stacks(module: nn.Module, is_body: bool = False) -> Iterator[tuple[nn.Sequential, bool]]:
    """Yield each ``Sequential``, but none within a user's own features extractor, which may be pretrained."""
    if isinstance(module, nn.Sequential):
        yield module, is_body
    for name, child in module.named_children():
        if not isinstance(child, BaseFeaturesExtractor) or type(child).__module__.startswith(_LIBRARIES):
            yield from _stacks(child, is_body or type(child) is NatureCNN or name in _BODIES)
