"""Layer normalisation (Ba et al., 2016). An empty weight or bias is left out."""

import numpy as np

from sb3_ext.fused.graph.entry import graph_kernel

_ZERO, _ONE = np.float32(0), np.float32(1)


@graph_kernel("void(f4[:, ::1], f4[::1], f4[::1], f4, f4[:, ::1], f4[::1], f4[:, ::1])", reorder=True)
def forward(
    inputs: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
    eps: np.float32,
    scores: np.ndarray,
    inverse_stds: np.ndarray,
    outputs: np.ndarray,
) -> None:
    """Fill ``outputs``, and for ``backward`` the standardised inputs and each row's inverse standard deviation."""
    width = inputs.shape[1]
    for row in range(len(inputs)):
        total = squares = _ZERO
        for column in range(width):
            total += inputs[row, column]
        mean = total / np.float32(width)
        for column in range(width):
            squares += (inputs[row, column] - mean) ** 2
        inverse_stds[row] = inverse_std = _ONE / np.sqrt(squares / np.float32(width) + eps)
        for column in range(width):
            scores[row, column] = outputs[row, column] = (inputs[row, column] - mean) * inverse_std
        for column in range(len(weight)):
            outputs[row, column] *= weight[column]
        for column in range(len(bias)):
            outputs[row, column] += bias[column]


@graph_kernel("void(f4[:, ::1], f4[::1], f4[:, ::1], f4[::1], f4[:, ::1])", reorder=True)
def backward(
    gradient: np.ndarray, weight: np.ndarray, scores: np.ndarray, inverse_stds: np.ndarray, input_gradient: np.ndarray
) -> None:
    width = gradient.shape[1]
    for row in range(len(gradient)):
        for column in range(width):
            input_gradient[row, column] = gradient[row, column]
        for column in range(len(weight)):
            input_gradient[row, column] *= weight[column]
        total = along_scores = _ZERO
        for column in range(width):
            total += input_gradient[row, column]
            along_scores += input_gradient[row, column] * scores[row, column]
        mean, slope, inverse_std = total / np.float32(width), along_scores / np.float32(width), inverse_stds[row]
        for column in range(width):
            input_gradient[row, column] = (
                input_gradient[row, column] - mean - slope * scores[row, column]
            ) * inverse_std


@graph_kernel("void(f4[:, ::1], f4[:, ::1], f4[::1])")
def weight_gradient(gradient: np.ndarray, scores: np.ndarray, total: np.ndarray) -> None:
    for column in range(len(total)):
        total[column] = 0
    for row in range(len(gradient)):
        for column in range(len(total)):
            total[column] += gradient[row, column] * scores[row, column]
