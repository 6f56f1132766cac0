"""Pictures to and from MP4 files."""

from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import av

from setfleet.core.arrays import Array
from setfleet.core.errors import FormatError

ENCODING = {"codec": "h264", "pix_fmt": "gbrp"}  # as a decoder reports it
# No loss, and a key frame every other picture, since trainers read them at random.
_OPTIONS = {"qp": "0", "g": "2", "preset": "veryfast"}


def read_frames(path: Path, times: Array, rate_hz: float) -> Iterator[Array]:
    """The picture at each of the rising `times`, in seconds. It may be off by less than half a period."""
    slack = 0.499 / rate_hz
    # A file object and a stated format, so that neither name nor content can send FFmpeg elsewhere.
    with path.open("rb") as file, av.open(file, "r", format="mp4") as container:
        stream = container.streams.video[0]
        if times[0] > slack and stream.time_base:
            container.seek(int((times[0] - slack) / stream.time_base), stream=stream)
        decoded = container.decode(stream)
        frame = next(decoded, None)
        for time in times:
            while frame is not None and frame.time < time - slack:
                frame = next(decoded, None)
            if frame is None or frame.time > time + slack:
                raise FormatError(f"{path} has no picture at {time:.3f} s")
            yield frame.to_ndarray(format="rgb24")


class VideoWriter:
    def __init__(self, path: Path, size: tuple[int, int], rate_hz: float) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._container = av.open(path, "w")
        rate = Fraction(rate_hz).limit_denominator(10_000)
        stream = self._container.add_stream("libx264rgb", rate, _OPTIONS)
        assert isinstance(stream, av.VideoStream)
        stream.height, stream.width = size
        stream.pix_fmt = "rgb24"
        self._stream = stream

    def add(self, picture: Array) -> None:
        self._container.mux(self._stream.encode(av.VideoFrame.from_ndarray(picture.copy(), format="rgb24")))

    def close(self) -> None:
        with self._container:
            self._container.mux(self._stream.encode())
