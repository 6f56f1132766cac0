"""Convolution along a chunk, as matrix products. Signals are (B, T, channels)."""

import math
from functools import cache

import torch
from torch import Tensor, nn

_FOURIER_ROWS = 64  # with fewer, transforming the kernel costs more than it saves


class ChunkConvolution(nn.Conv1d):
    """The weights and the result of a `Conv1d` that keeps the length."""

    def __init__(self, channels_in: int, channels_out: int, taps: int) -> None:
        super().__init__(channels_in, channels_out, taps, padding=taps // 2)

    def forward(self, input: Tensor) -> Tensor:
        taps = self.kernel_size[0]
        assert self.bias is not None
        if taps > 1 and is_bulk_on_cpu(input):
            return _through_frequencies(input, self.weight) + self.bias
        return nn.functional.linear(_neighbourhoods(input, taps), self.weight.flatten(1), self.bias)


def is_bulk_on_cpu(signal: Tensor) -> bool:
    """Whether arithmetic, and not the number of operations, decides the time."""
    plain = signal.is_cpu and not torch.compiler.is_compiling() and not torch.is_autocast_enabled("cpu")
    return plain and len(signal) >= _FOURIER_ROWS


def _neighbourhoods(signal: Tensor, taps: int) -> Tensor:
    """(B, T, C) -> (B, T, C * taps), in the order of a flattened kernel."""
    if taps == 1:
        return signal
    padded = nn.functional.pad(signal, (0, 0, taps // 2, taps // 2))
    if torch.compiler.is_compiling():  # the gradient of `unfold` would compile to atomic additions
        return torch.stack([padded[:, tap : tap + signal.shape[1]] for tap in range(taps)], -1).flatten(2)
    return padded.unfold(1, taps, 1).flatten(2)


def _through_frequencies(signal: Tensor, kernel: Tensor) -> Tensor:
    """The convolution theorem: 26 matrix products in place of 80, for 16 positions and 5 taps."""
    channels_out, channels_in, taps = kernel.shape
    of_signal, of_kernel, back = _transforms(signal.shape[1], taps)
    spectrum = torch.bmm(of_signal.expand(len(signal), -1, -1), signal).transpose(0, 1)
    response = (of_kernel @ kernel.flatten(0, 1).T).view(-1, channels_out, channels_in)
    return torch.bmm(back.expand(len(signal), -1, -1), torch.bmm(spectrum, response.mT).transpose(0, 1))


@cache
@torch.inference_mode(False)  # training must be able to use what planning has cached
def _transforms(length: int, taps: int) -> tuple[Tensor, Tensor, Tensor]:
    """(products, length), (products, taps) and (length, products).

    Each frequency takes three real products, by Gauss's rule for (a + ib)(c + id):
    the real part is (a + b)c - b(c + d), and the imaginary part is (a + b)c + a(d - c).
    """
    period = length + taps // 2  # just long enough that nothing wraps round into the chunk
    places = torch.arange(length).double()
    shifts = taps // 2 - torch.arange(taps).double()
    products = []
    for frequency in range(period // 2 + 1):
        rate = math.tau * frequency / period
        a = (rate * places).cos()
        b = -(rate * places).sin()
        c = (rate * shifts).cos()
        d = -(rate * shifts).sin()
        if 2 * frequency % period == 0:
            products += [(a, c, a / period)]
        else:
            real, imaginary = 2 * a / period, 2 * b / period  # how each part enters the result
            products += [(a + b, c, real + imaginary), (b, c + d, -real), (a, d - c, imaginary)]
    of_signal, of_kernel, back = (torch.stack(rows).float() for rows in zip(*products, strict=True))
    return of_signal, of_kernel, back.T.contiguous()
