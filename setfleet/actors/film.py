"""Films episodes, with a banner that says who is driving."""

from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import TypeVar

import av
import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from setfleet.actors.episode import Episode, plan_together
from setfleet.core.arrays import Array
from setfleet.core.errors import InputError
from setfleet.core.protocols import SimulatedRobot
from setfleet.core.records import Mode, Outcome
from setfleet.policy.planner import Planner

T = TypeVar("T")
CODECS = {".mp4": "libx264", ".webm": "libvpx-vp9"}
BANNERS = {
    Mode.AUTONOMOUS: ("policy", (25, 95, 190)),
    Mode.TAKEOVER: ("teacher", (215, 90, 0)),
    Mode.HOLD: ("holding", (100, 100, 100)),
}
_ENDINGS = {
    Outcome.SUCCESS: ("success", (20, 125, 60)),
    Outcome.FAILURE: ("failure", (170, 30, 30)),
    Outcome.ABORTED: ("error", (0, 0, 0)),
}
_PICTURE, _BANNER_HEIGHT = (384, 384), 32
_ENDING_FRAMES = 10


def episode_frames(
    robot: SimulatedRobot, planner: Planner, begin: Callable[[], Episode], number: int
) -> Iterator[Array]:
    picture = np.zeros((*_PICTURE, 3), np.uint8)
    outcome = Outcome.ABORTED
    if episode := _unless_it_raises(begin):
        picture = robot.render()
        while episode.outcome is Outcome.RUNNING:
            plan_together(planner, [episode])
            if _unless_it_raises(episode.tick) is not None:
                caption = f"episode {number}, step {episode.takeover.step}"
                yield _framed(picture, *BANNERS[episode.takeover.mode], caption)
                picture = robot.render()
        outcome = episode.outcome
    yield from [_framed(picture, *_ENDINGS[outcome], f"episode {number}")] * _ENDING_FRAMES


def _unless_it_raises(act: Callable[[], T]) -> T | None:
    """The evaluation that follows the film reports such errors."""
    try:
        return act()
    except Exception:
        return None


def write_film(path: Path, frames: Iterator[Array], rate_hz: float) -> None:
    """An earlier film at `path` is replaced only by a complete one."""
    partial = path.with_name(f".partial.{path.name}")
    try:
        with av.open(partial, "w") as container:
            stream = container.add_stream(
                CODECS[path.suffix.lower()], Fraction(rate_hz).limit_denominator(100)
            )
            assert isinstance(stream, av.VideoStream)
            stream.width, stream.height = _PICTURE[0], _PICTURE[1] + _BANNER_HEIGHT
            for frame in frames:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
            container.mux(stream.encode())
        partial.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    finally:
        partial.unlink(missing_ok=True)


def _framed(picture: Array, label: str, colour: tuple[int, int, int], caption: str) -> Array:
    fitted = ImageOps.pad(Image.fromarray(np.ascontiguousarray(picture, np.uint8)).convert("RGB"), _PICTURE)
    frame = ImageOps.expand(fitted, border=(0, _BANNER_HEIGHT, 0, 0), fill=colour)
    draw = ImageDraw.Draw(frame)
    middle = _BANNER_HEIGHT / 2
    draw.text((10, middle), label, font=ImageFont.load_default(20), anchor="lm")
    draw.text((_PICTURE[0] - 10, middle), caption, font=ImageFont.load_default(14), anchor="rm")
    return np.asarray(frame)
