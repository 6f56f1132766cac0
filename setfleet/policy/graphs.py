"""A plan is hundreds of small operations. These record them once, and then run them with one call."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor, nn

Recorder = Callable[[Callable[[], Tensor]], Callable[[], Tensor]]
_TRACED_ROWS = 4  # with more, Python's share of the time is small
_WARM_UP_CALLS = 3  # libraries choose kernels and allocate workspaces in their first calls


def padded_rows(rows: int) -> int:
    """A graph has one batch size, so few are used. Not 1, for which torch would compile anew."""
    return max(2, 1 << (rows - 1).bit_length())


def record_cuda_graph(run: Callable[[], Tensor]) -> Callable[[], Tensor]:
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(_WARM_UP_CALLS):
            run()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        result = run()

    def replay() -> Tensor:
        graph.replay()
        return result

    return replay


class Graphed:
    """CUDA graphs of a `function` of tensors with a row per robot. A call overwrites the last result."""

    def __init__(self, function: Callable[..., Tensor], record: Recorder = record_cuda_graph) -> None:
        self._function, self._record = function, record
        self._graphs: dict[int, tuple[list[Tensor], Callable[[], Tensor]]] = {}

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_graphs": {}}

    def __call__(self, *inputs: Tensor) -> Tensor:
        rows = len(inputs[0])
        if (size := padded_rows(rows)) not in self._graphs:
            fixed = [tensor.new_zeros(size, *tensor.shape[1:]) for tensor in inputs]
            self._graphs[size] = fixed, self._record(lambda: self._function(*fixed))
        slots, replay = self._graphs[size]
        for slot, tensor in zip(slots, inputs, strict=True):
            slot[:rows] = tensor
        return replay()[:rows]


class Traced:
    """The same for a CPU. Tracing takes 50 ms and no C++ compiler, unlike `torch.compile`."""

    def __init__(self, module: nn.Module) -> None:
        self._module = module
        self._traces: dict[int, Callable[..., Tensor]] = {}

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_traces": {}}  # traces cannot be copied

    def __call__(self, *inputs: Tensor) -> Tensor:
        if (rows := len(inputs[0])) > _TRACED_ROWS:
            return self._module.forward(*inputs)  # type: ignore[no-any-return]
        if rows not in self._traces:
            with warnings.catch_warnings(action="ignore"):  # that a trace holds for one batch size only
                self._traces[rows] = torch.jit.trace(self._module, inputs, check_trace=False).forward
        # Optimising would change the rounding in mid-run.
        with torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
            return self._traces[rows](*inputs)
