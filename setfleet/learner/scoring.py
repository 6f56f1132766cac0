"""Trains the scorer beside the policy, and calibrates the alarm on the weights that robots get."""

import numpy as np
import torch
from torch import Tensor

from setfleet.core import calibrating
from setfleet.core.arrays import Array
from setfleet.core.batches import Batch, EndedEpisode
from setfleet.core.calibrating import Trace
from setfleet.core.risk import Assessment, Calibration
from setfleet.learner.targets import DesiredSets, gaussian_like
from setfleet.policy.diffusion import Condition, DiffusionPolicy
from setfleet.policy.scorer import NEGATIVES
from setfleet.settings import HelpSettings

_ROWS = 32  # of a batch
_ROWS_AT_ONCE = 256
_NOISE = (0.03, 0.1, 0.3)  # in units of a typical offset
_FAR = 0.1  # the same units: a chunk nearer than this to a+ is no negative
_PROPOSALS = 4  # the nearer half of twice as many


class Scoring:
    """Does nothing for a policy without a scorer."""

    def __init__(
        self,
        live: DiffusionPolicy,
        average: DiffusionPolicy,
        settings: HelpSettings,
        seed: int,
        frozen_encoders: bool,
    ) -> None:
        self.calibration: Calibration | None = None
        self._live, self._average, self._settings, self._seed = live, average, settings, seed
        self._features_drift = bool(live.spec.images) and not frozen_encoders

    def rows_of(self, batch: Batch, copies: int, seed: int) -> Tensor | None:
        """Those that the scorer learns from, if it does this time. Each window has so many `copies`."""
        is_due = self._live.scorer and batch.after.updates % self._settings.train_every == 0
        if not (is_due and len(good := _good_rows(batch))):
            return None
        return self._live.hardware.upload(copies * np.random.default_rng(seed).permutation(good)[:_ROWS])

    def loss(self, condition: Condition, sets: DesiredSets, generator: torch.Generator) -> Tensor:
        detached = Condition(*(part.detach() for part in condition))  # so the policy is as without a scorer
        proposes = self._settings.proposals or self._live.settings.candidates > 1
        return _contrastive_loss(self._live, detached, sets, generator, self._average if proposes else None)

    @torch.no_grad()
    def calibrate_if_due(self, batch: Batch) -> None:
        """After training on `batch`. Takes new references from it, and then sets the alarm's scale."""
        policy, updates = self._average, batch.after.updates
        if not (policy.scorer and calibrating.is_due(updates)):
            return
        random = np.random.default_rng([self._seed, updates])
        if len(good := _good_rows(batch)):
            windows = batch.windows[random.choice(good, len(policy.scorer.examples))]
            chunks = policy.tensor(windows["centre"])
            condition = policy.condition(windows["observation"])
            policy.scorer.examples.copy_(policy.relative(chunks, condition))
        policy.scorer.embed_examples()
        if sum(episode.success for episode in batch.ended) >= calibrating.FEWEST_EPISODES:
            traces = _replan(policy, batch.ended, random)
            rate = self._settings.false_alarms
            self.calibration = calibrating.calibrate(traces, rate, "log", updates, self._features_drift)


def _good_rows(batch: Batch) -> Array:
    return np.arange(len(batch.windows)) if batch.poor is None else np.flatnonzero(~batch.poor)


def _contrastive_loss(
    policy: DiffusionPolicy,
    condition: Condition,
    sets: DesiredSets,
    generator: torch.Generator,
    proposer: DiffusionPolicy | None,
) -> Tensor:
    """InfoNCE: a+ against 15 negatives. Three are noisy, two shuffled in time and two have a sign flipped.

    The rest belong to other observations, unless a rejected chunk or a `proposer`'s sample takes their place.
    """
    scorer, good, scale = policy.scorer, sets.centre, policy.settings.offset_scale
    assert scorer
    assert sets.rejected is not None

    def unless_near(chunks: Tensor, instead: Tensor) -> Tensor:
        beyond = (sets.distance(chunks) - sets.radius.nan_to_num(posinf=0)).amax(dim=-2, keepdim=True)
        return torch.where(beyond > _FAR * scale, chunks, instead)

    def choice(size: int) -> Tensor:
        return torch.randperm(size, generator=generator, device=good.device)

    negatives = [good + size * scale * gaussian_like(good, generator) for size in _NOISE]
    for _ in range(2):
        flipped = choice(good.shape[2]) == 0
        negatives += [good[:, choice(good.shape[1])], torch.where(flipped, -good, good)]
    negatives += [good.roll(1, 0), unless_near(sets.rejected, good.roll(2, 0))]
    if proposer:
        nearest = _near_proposals(proposer, condition, sets, generator)
        negatives += [unless_near(chunks, good.roll(3 + n, 0)) for n, chunks in enumerate(nearest)]
    embedded = scorer.of_chunks(policy.relative(torch.stack([good, *negatives]), condition))
    # Others' motions from this anchor are harder than their absolute targets, and are embedded already.
    borrowed = [embedded[0].roll(-1 - n, 0) for n in range(NEGATIVES - len(negatives))]
    logits = (torch.cat([embedded, torch.stack(borrowed)]) * scorer.of_observations(condition.features)).sum(
        dim=2
    )
    return -logits.log_softmax(dim=0)[0].mean()


def _near_proposals(
    policy: DiffusionPolicy, condition: Condition, sets: DesiredSets, generator: torch.Generator
) -> Tensor:
    noise = gaussian_like(sets.centre.repeat_interleave(2 * _PROPOSALS, dim=0), generator)
    drawn = policy.sample(condition.repeated(2 * _PROPOSALS), noise).clone()  # out of inference mode
    drawn = drawn.unflatten(0, (len(sets.centre), -1)).transpose(0, 1)
    order = sets.distance(drawn).mean(dim=2, keepdim=True).argsort(dim=0)
    return torch.take_along_dim(drawn, order[:_PROPOSALS], dim=0)


@torch.inference_mode()
def _replan(
    policy: DiffusionPolicy, episodes: list[EndedEpisode], random: np.random.Generator
) -> list[Trace]:
    """What these weights would have planned along recorded episodes."""
    encoded = [policy.condition(episode.observations) for episode in episodes]
    condition = Condition(*map(torch.cat, zip(*encoded, strict=True)))
    rows: list[tuple[Array, Array, float]] = []
    for part in map(condition.rows, torch.arange(len(condition.features)).split(_ROWS_AT_ONCE)):
        chunks = policy.sample(
            part, policy.tensor(random.standard_normal((len(part.features), *policy.chunk_shape)))
        )
        rows += zip(
            chunks.cpu().numpy(),
            part.features.cpu().numpy(),
            policy.margins(chunks, part).tolist(),
            strict=True,
        )
    following = iter(rows)
    return [
        Trace([Assessment(step, *next(following)) for step in episode.steps], episode.length, episode.success)
        for episode in episodes
    ]
