"""Windows per second with the paper's maths unchanged: 16 targets each, three sampler calls."""

from benchmarks.timing import Result
from benchmarks.update import against_the_paper
from benchmarks.workloads import CPU_UNET, recorded_windows


def measure(quick: bool) -> Result:
    network = CPU_UNET | {"widths": [8, 16]} if quick else CPU_UNET
    return against_the_paper("paper", network, recorded_windows(100 if quick else 1200), 0.1 if quick else 10)
