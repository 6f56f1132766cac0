"""TAP: how well a chunk suits an observation, as the dot product of two learned unit vectors.

The observation tower starts from the policy's own features, so pictures are encoded only once.
"""

import math

import torch
from torch import Tensor, nn

REFERENCES, NEGATIVES = 64, 15
_WIDTH, _EMBEDDING, _TEMPERATURE = 128, 64, 0.1
_GAIN = 5.0  # offsets are squashed beyond a fifth of a typical one


def _tower(inputs: int) -> nn.Sequential:
    hidden = nn.Linear(inputs, _WIDTH), nn.SiLU(), nn.Linear(_WIDTH, _WIDTH), nn.SiLU()
    return nn.Sequential(*hidden, nn.Linear(_WIDTH, _EMBEDDING))


class Scorer(nn.Module):
    """Chunks are given as the policy predicts them: as offsets from the anchor, along its axes."""

    examples: Tensor  # (REFERENCES, T, D): teachers' chunks. A fixed set makes margins repeatable
    references: Tensor  # their embeddings

    def __init__(self, chunk_shape: tuple[int, int], feature_size: int) -> None:
        super().__init__()
        self.observation_tower, self.chunk_tower = _tower(feature_size), _tower(math.prod(chunk_shape))
        self.register_buffer("examples", torch.zeros(REFERENCES, *chunk_shape))
        self.register_buffer("references", torch.zeros(REFERENCES, _EMBEDDING))

    def of_observations(self, features: Tensor) -> Tensor:
        return nn.functional.normalize(self.observation_tower(features), dim=-1) / _TEMPERATURE

    def of_chunks(self, offsets: Tensor) -> Tensor:
        return nn.functional.normalize(self.chunk_tower((_GAIN * offsets).asinh().flatten(-2)), dim=-1)

    def forward(self, features: Tensor, offsets: Tensor) -> Tensor:
        """(B,): each chunk's logit, less the log-sum-exp of 15 typical references. Low is suspicious."""
        seen = self.of_observations(features)
        rivals = (seen @ self.references.T).logsumexp(dim=1)
        return (seen * self.of_chunks(offsets)).sum(dim=1) - rivals + math.log(REFERENCES / NEGATIVES)

    @torch.no_grad()
    def embed_examples(self) -> None:
        self.references.copy_(self.of_chunks(self.examples))
