"""Linear layers with learned, factorised Gaussian noise on their weights (Fortunato et al., 2018)."""

import torch
from torch import Tensor, nn

_INITIAL_STD = 0.5


class NoisyLinear(nn.Linear):
    """``weight`` and ``bias`` are the means, initialised as in the paper, and ``*_spread`` the standard deviations."""

    noise: Tensor
    """It holds one factor for each input and then one for each output, and starts as zero."""

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__(in_features, out_features)
        self.weight_spread = nn.Parameter(torch.full_like(self.weight, _INITIAL_STD / in_features**0.5))
        self.bias_spread = nn.Parameter(torch.full_like(self.bias, _INITIAL_STD / in_features**0.5))
        self.register_buffer("noise", torch.zeros(in_features + out_features), persistent=False)

    def forward(self, input: Tensor) -> Tensor:
        input_noise, output_noise = self.noise.split([self.in_features, self.out_features])
        weight = self.weight + self.weight_spread * torch.outer(output_noise, input_noise)
        return nn.functional.linear(input, weight, self.bias + self.bias_spread * output_noise)


def set_noise(network: nn.Module, on: bool) -> None:
    """Resample the noise of all the network's noisy layers in a single draw, or set it to zero."""
    layers = [layer for layer in network.modules() if isinstance(layer, NoisyLinear)]
    if layers:
        sizes = [len(layer.noise) for layer in layers]
        normal = (torch.randn if on else torch.zeros)(sum(sizes), device=layers[0].weight.device)
        for layer, factors in zip(layers, (normal.sign() * normal.abs().sqrt()).split(sizes), strict=True):
            layer.noise = factors.to(layer.weight.dtype)
