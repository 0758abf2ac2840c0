"""The training loop of all networks."""

import time
from collections.abc import Callable

import torch
from torch import Tensor, nn

_MUON_RATE, _MUON_DECAY, _MOMENTUM = 0.02, 0.02, 0.9
_ADAM_RATE = 0.008
_WARM_UP_STEP_COUNT, _REPORT_COUNT = 100, 20
# The odd polynomial of Muon's Newton-Schulz iteration (Jordan and others, 2024).
_POLYNOMIAL = 3.4445, -4.7750, 2.0315


def fit_network(network: nn.Module, compute_loss: Callable[[], Tensor], step_count: int) -> None:
    """Train `network` for `step_count` batches, of which `compute_loss` draws the next.

    Hidden layers that mix channels take Muon's steps, which need fewer batches than Adam's.
    `torch.optim.Muon` takes no convolutions, and works in bfloat16, which AVX2 lacks.
    """
    parameters = list(network.parameters())
    matrices = [each for each in parameters if each.ndim == 4 and min(each.shape[:2]) > 5]
    others = [each for each in parameters if all(each is not matrix for matrix in matrices)]
    adam = torch.optim.Adam(others, betas=(0.9, 0.99), fused=True)
    momenta = [torch.zeros_like(matrix) for matrix in matrices]
    losses, start = [], time.process_time()
    network.train()
    for step in range(step_count):
        factor = min((step + 1) / _WARM_UP_STEP_COUNT, 1 - step / step_count)
        adam.param_groups[0]["lr"] = factor * _ADAM_RATE
        network.zero_grad()
        loss = compute_loss()
        torch.autograd.backward(loss)
        adam.step()
        with torch.no_grad():
            for matrix, momentum in zip(matrices, momenta, strict=True):
                assert matrix.grad is not None
                momentum.lerp_(matrix.grad, 1 - _MOMENTUM)
                update = _orthogonalize(matrix.grad.lerp(momentum, _MOMENTUM).flatten(1))
                matrix.mul_(1 - factor * _MUON_RATE * _MUON_DECAY)
                matrix.sub_(update.view(matrix.shape), alpha=factor * _MUON_RATE)
        losses.append(loss.item())
        if len(losses) * _REPORT_COUNT >= step_count:
            mean_loss, seconds = sum(losses) / len(losses), time.process_time() - start
            print(f"  step {step + 1}: loss {mean_loss:.4f}, {seconds:.0f} s", flush=True)
            losses.clear()
    network.eval()


def _orthogonalize(matrix: Tensor) -> Tensor:
    """Return `matrix` with all its singular values moved close to 1."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalize(matrix.T).T
    linear, cubic, quintic = _POLYNOMIAL
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = linear * matrix + (cubic * gram + quintic * gram @ gram) @ matrix
    return matrix
