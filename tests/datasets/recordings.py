"""Random recordings with every kind of step, and what it means for two to be equal."""

from pathlib import Path

import numpy as np
import pytest

import setfleet
from setfleet.core.records import Mode, Outcome
from setfleet.core.spec import Box, TaskSpec
from setfleet.datasets.episodes import demonstrated_steps, flagged_episode, only_at
from setfleet.datasets.recording import Recording
from setfleet.system.data.files import open_recording


def random_recording(seed=0, lengths=(5, 9), width=2, vectors=None, images=None, rate_hz=20.0):
    random = np.random.default_rng(seed)
    vectors, images = vectors or {"state": 3}, images or {}

    def numbers(steps, size):
        """Some rows are all zeros, which is a legal action."""
        return (random.normal(size=(steps, size)) * (random.random((steps, 1)) < 0.8)).astype(np.float32)

    def episode(steps):
        modes = random.choice([*Mode, Mode.TAKEOVER, Mode.TAKEOVER], steps)
        pictures = {key: random.integers(0, 256, (steps, *size, 3), np.uint8) for key, size in images.items()}
        return flagged_episode(
            {key: numbers(steps, size) for key, size in vectors.items()},
            {key: frames.__iter__ for key, frames in pictures.items()},
            numbers(steps, width),
            Outcome(random.integers(1, 4)),
            modes=modes,
            takeovers=(modes == Mode.TAKEOVER) & (random.random(steps) < 0.7),
            taught=numbers(steps, width),
            proposed=only_at(random.random(steps) < 0.7, numbers(steps, width)),
        )

    def box(size):
        return Box.of(np.full(size, -6), np.full(size, 10), "m")

    boxes, first = {key: box(size) for key, size in vectors.items()}, next(iter(vectors))
    spec = TaskSpec(
        "toy", boxes, box(width), "absolute", "world", rate_hz, images, {first: 0}, {"all": (0, width)}
    )
    episodes = [episode(steps) for steps in lengths]
    return Recording(Path("toy"), "toy", len(episodes), episodes.__iter__, vectors, images, width, spec=spec)


def arrays_of(episode):
    return {
        "outcome": episode.outcome,
        "demonstrated": demonstrated_steps(episode),
        **{name: getattr(episode, name) for name in ("sent", "taught", "proposed", "modes")},
        "vectors": dict(episode.vectors),
        "images": {key: np.stack(list(frames())) for key, frames in episode.images.items()},
    }


def assert_same_steps(ours, theirs):
    np.testing.assert_equal([arrays_of(e) for e in ours.read()], [arrays_of(e) for e in theirs.read()])


def episodes_in(path, **options):
    return list(open_recording(path, **options).read())


def pictures_in(path, key):
    return np.stack([picture for episode in episodes_in(path) for picture in episode.images[key]()])


def refusal(path, **options):
    """The one-line message with which an import fails. It must leave nothing behind."""
    out = path.with_name("refused") / "import"
    with pytest.raises(setfleet.InputError) as raised:
        setfleet.import_data(path, out, **options)
    assert not out.parent.exists()
    assert "\n" not in str(raised.value)
    return str(raised.value)
