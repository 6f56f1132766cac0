"""Finds the noise windows of poor data, by how well classifiers tell its chunks from trusted ones.

After Ambient Diffusion Omni (arXiv 2506.10038), with short stretches of a chunk in place of image crops.
"""

import copy
import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from setfleet.core.arrays import Array
from setfleet.policy.denoisers import cosine_basis
from setfleet.policy.schedule import make_scheduler
from setfleet.settings import PolicySettings

_CONFUSED, _CONFUSED_LOCALLY = 0.45, 0.25  # the probability of "trusted" from which a sample is admitted
_UPDATES, _CHECK_EVERY, _BATCH = 1000, 50, 128
_HELD_OUT = 5  # one episode in this many decides when training stops
_LEVELS, _DRAWS, _ROWS_AT_ONCE = 16, 4, 4096
_NEARLY_AS_GOOD = 1.05


class Chunks(NamedTuple):
    actions: Array  # (N, T, D), normalised
    episodes: Array  # (N,)


class Finding(NamedTuple):
    """For each poor chunk, and for all of them as one source."""

    t_min: Array
    t_max: Array
    source_t_min: int
    source_t_max: int
    accuracy: float  # on held-out episodes at the least noise; 0.5 is chance


class _Classifier(nn.Module):
    """The logit that a noised stretch is trusted, from each frequency's power and from where it lies.

    Given the stretch itself, it would memorise a small trusted set before it noticed any jitter.
    """

    def __init__(self, length: int, size: int, alpha: Tensor, sigma: Tensor, sees_place: bool) -> None:
        super().__init__()
        self.length, self._alpha, self._sigma, self._sees_place = length, alpha, sigma, sees_place
        self._waves = cosine_basis(length)[1:]
        self.of_power = nn.Sequential(nn.Linear(length + size + 1, 32), nn.SiLU(), nn.Linear(32, 1))
        self.of_place = nn.Linear(2 * size + 1, 1, bias=False)

    def forward(self, clean: Tensor, time: Tensor) -> Tensor:
        alpha, sigma = self._alpha[time, None], self._sigma[time, None]
        noisy = alpha[..., None] * clean + sigma[..., None] * torch.randn_like(clean)
        power = (self._waves @ noisy / sigma[..., None]).square()  # 1 on average, where there is only noise
        by_frequency = power.mean(dim=2).log1p()
        by_dimension = power[:, self.length // 4 :].mean(dim=1).log1p()
        logit: Tensor = self.of_power(torch.cat([by_frequency, by_dimension, alpha, sigma.log() / 4], dim=1))
        if self._sees_place:
            place = noisy.mean(dim=1)
            logit = logit + self.of_place(torch.cat([place, place.square(), alpha.square()], dim=1))
        return logit[:, 0]


def _fit(classifier: _Classifier, good: Chunks, poor: Chunks, times: int) -> float:
    """On balanced classes at the first so many times, the lowest most, since differences fade fastest there.

    Keeps the weights that do best on held-out episodes, and returns their accuracy.
    """

    def logits(held_out: bool, size: int, times: int) -> tuple[Tensor, Tensor]:
        picked = torch.cat([side[held_out][torch.randint(len(side[held_out]), (size,))] for side in sides])
        labels = (torch.arange(2 * size) < size).float()
        return classifier(picked, (times * torch.rand(2 * size).square()).long()), labels

    sides = [
        [
            torch.tensor(
                c.actions[
                    (np.unique(c.episodes, return_inverse=True)[1] % _HELD_OUT == 0) == held,
                    : classifier.length,
                ]
            )
            for held in (False, True)
        ]
        for c in (good, poor)
    ]
    loss = nn.functional.binary_cross_entropy_with_logits
    optimiser = torch.optim.AdamW(classifier.parameters(), 1e-2)
    least = math.inf
    best = classifier.state_dict()
    for update in range(1, _UPDATES + 1):
        optimiser.zero_grad()
        loss(*logits(False, _BATCH, times)).backward()
        optimiser.step()
        if update % _CHECK_EVERY == 0 and (error := loss(*logits(True, _ROWS_AT_ONCE, times)).item()) < least:
            least = error
            best = copy.deepcopy(classifier.state_dict())
    classifier.load_state_dict(best)
    predicted, labels = logits(True, _ROWS_AT_ONCE, 1)
    return ((predicted > 0) == labels).float().mean().item()


@torch.no_grad()
def _trust(classifier: _Classifier, chunks: Array, time: int, draws: int) -> Array:
    """(N,): the mean probability of "trusted" over noise draws and over a chunk's stretches."""
    means = []
    for part in torch.tensor(chunks).split(_ROWS_AT_ONCE):
        stretches = (
            part.unfold(1, classifier.length, classifier.length).mT.flatten(0, 1).repeat_interleave(draws, 0)
        )
        logits = classifier(stretches, torch.full((len(stretches),), time))
        means.append(logits.sigmoid().view(len(part), -1).mean(dim=1))
    return torch.cat(means).numpy()


def _reach_times(good: Array, alpha: Array, sigma: Array, lengths: list[int]) -> Array:
    """For each length, the time from which the best linear denoiser of a step needs a longer stretch."""
    horizon = good.shape[1]
    signals = (good - good.mean(axis=0)).transpose(1, 0, 2).reshape(good.shape[1], -1)
    covariance = np.cov(signals)
    middle = horizon // 2

    def errors(length: int) -> Array:
        near = slice(middle - length // 2, middle - length // 2 + length)
        noisy = covariance[near, near] + (sigma / alpha)[:, None, None] ** 2 * np.eye(length)
        link = covariance[middle, near]
        return np.asarray(covariance[middle, middle] - np.linalg.inv(noisy) @ link @ link)

    whole = errors(horizon)
    return np.array([np.argmin([*(errors(length) <= _NEARLY_AS_GOOD * whole), False]) for length in lengths])


def find_windows(good: Chunks, poor: Chunks, policy: PolicySettings, seed: int) -> Finding:
    kept = make_scheduler(policy).alphas_cumprod
    steps = policy.diffusion_steps
    alpha = kept.sqrt()
    sigma = policy.offset_scale * (1 - kept).sqrt()
    horizon, size = good.actions.shape[1:]
    levels = np.unique((steps * np.linspace(0, 1, _LEVELS, endpoint=False) ** 2).astype(int))
    lengths = [length for length in 2 ** np.arange(1, 10) if length <= horizon // 2]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        accuracy = _fit(whole := _Classifier(horizon, size, alpha, sigma, sees_place=True), good, poor, steps)
        by_level = np.column_stack([_trust(whole, poor.actions, level, _DRAWS) for level in levels])
        by_length = np.empty((len(poor.actions), len(lengths)))
        for column, length in enumerate(lengths):
            _fit(local := _Classifier(int(length), size, alpha, sigma, sees_place=False), good, poor, 1)
            by_length[:, column] = _trust(local, poor.actions, 0, 1)
    reaches = np.append(0, _reach_times(good.actions, alpha.numpy(), sigma.numpy(), lengths))

    def t_min(trust: Array) -> Array:
        confused = np.column_stack([trust >= _CONFUSED, np.ones(len(trust), bool)])
        return np.asarray(np.append(levels, steps)[confused.argmax(axis=1)])

    def t_max(trust: Array) -> Array:
        return np.asarray(reaches[(trust > _CONFUSED_LOCALLY).cumprod(axis=1).sum(axis=1)])

    means = by_level.mean(axis=0, keepdims=True), by_length.mean(axis=0, keepdims=True)
    return Finding(
        t_min(by_level), t_max(by_length), t_min(means[0]).item(), t_max(means[1]).item(), accuracy
    )
