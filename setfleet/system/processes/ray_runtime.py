"""Starts Ray quietly, and runs components as its actors and a study's runs as its tasks.

The only module that imports Ray.
"""

import logging
import secrets
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from setfleet.core.errors import InputError, RunError, describe
from setfleet.core.tokens import TOKEN_VARIABLE, secret
from setfleet.system.configuration.config import RunConfig
from setfleet.system.processes import quiet
from setfleet.system.processes.layout import GATEWAY, Host, WorkerLostError
from setfleet.system.processes.user_code import user_modules
from setfleet.system.storage.journal import logger

quiet.prepare_import()

import ray  # noqa: E402
from ray._private import node, parameter, ray_constants, services  # noqa: E402
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]  # noqa: E402
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy  # noqa: E402

_NO_TPUS = {"TPU": 0.0}  # else Ray may ask a metadata service about them
_WRONG_TOKEN = f"the cluster did not accept the token; set {TOKEN_VARIABLE} to that of its nodes"
# Over half, so that no two learners share a GPU, with room for the planners beside it.
_GPU_SHARES, _PLANNER_GPU_SHARE = {"learner": 0.55, "replay": 0.0}, 0.0001
_NICENESS = {GATEWAY: 0, "replay": 3, "learner": 6, "evaluator": 12}
_INIT: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}


@contextmanager
def quiet_ray(token: str | None) -> Iterator[Path]:
    """Start or join Ray only within this. Yields a folder for its files.

    Ray's API server asks cloud metadata services where it runs, and no setting stops that. So it is
    never started: (None, None) is what Ray itself gets when that server fails.
    """
    if not callable(getattr(services, "start_api_server", None)):
        raise RunError(f"Ray {ray.__version__} cannot be started quietly; install the pinned version")
    services.start_api_server = lambda *args, **kwargs: (None, None)
    # Ray prints paragraphs about each worker that dies. The supervisor says it in a line.
    ray._private.worker.print_to_stdstream = lambda data, ignore_prefix: logger.debug(data["lines"])
    ray_constants.ENABLE_RAY_CLUSTER = False  # in case Ray was imported before this module
    with quiet.surroundings(token) as scratch:
        AuthenticationTokenLoader.instance().reset_cache()
        try:
            yield scratch
        except ray.exceptions.AuthenticationError:
            raise InputError(_WRONG_TOKEN) from None


@contextmanager
def running_node(token: str | None, ip: str, port: int | None, head: str | None) -> Iterator[Any]:
    """A head on `port` or any free one, or a node that joins `head`.

    `ray start` joins only after looking up a route to a public address, even when it is told its own
    address, and a head that it starts opens a client port. A `Node` given its address does neither.
    """
    with quiet_ray(token) as scratch:
        parameters = parameter.RayParams(
            node_ip_address=ip,
            gcs_server_port=port,
            gcs_address=head,
            temp_dir=str(scratch),
            resources=dict(_NO_TPUS),
            include_dashboard=False,
            include_log_monitor=False,  # type: ignore[arg-type]
            no_monitor=True,
        )
        started = node.Node(parameters, head=head is None, shutdown_at_exit=False)
        try:
            yield started
        finally:
            _end_workers(started)
            started.kill_all_processes(check_alive=False, allow_graceful=True)


def _end_workers(own_node: Any) -> None:
    for raylet in own_node.all_processes.get(ray_constants.PROCESS_TYPE_RAYLET, []):
        quiet.end_workers(raylet.process.pid)


def _session(address: str | None, references: list[str]) -> ExitStack:
    """Connects to a cluster, or else to a private node. Closing the result undoes that."""
    if ray.is_initialized():
        raise InputError("this process is already connected to Ray; call ray.shutdown() first")
    with ExitStack() as stack:
        token = secret() or (None if address else secrets.token_hex(32))
        if address:
            stack.enter_context(quiet_ray(token))
            stack.callback(ray.shutdown)
            _connect(address, user_modules(references))
        else:  # a bare `ray.init` would start two more processes, which nothing here needs
            head = stack.enter_context(running_node(token, "127.0.0.1", port=None, head=None))
            stack.callback(ray.shutdown)
            ray.init(head.gcs_address, **_INIT)
        return stack.pop_all()


class RayPool:
    """Calls functions as Ray tasks. Each has a new process, and is not repeated if that dies."""

    def __init__(self, address: str | None, references: list[str]) -> None:
        self._cleanup = _session(address, references)
        self._tasks: dict[Future[Any], Any] = {}
        self._remote = ray.remote(max_calls=1, max_retries=0)(_call)
        sizes = [int(entry["Resources"].get("CPU", 0)) for entry in ray.nodes() if entry["Alive"]]
        self.cores = sum(sizes)
        self._most_cores = max(sizes)
        self.shares_disk = not address

    def submit(self, cores: int, function: Callable[..., Any], *args: Any) -> Future[Any]:
        """Reserving `cores` spreads tasks over a cluster. On one machine, the caller decides how many run."""
        reserved = 0 if self.shares_disk else min(cores, self._most_cores)
        task = self._remote.options(num_cpus=reserved).remote(function, *args)
        result = Future[Any]()
        self._tasks[result] = task

        def settle(done: Future[Any]) -> None:
            del self._tasks[result]  # so that Ray can free what the task returned
            try:
                result.set_result(done.result())
            except Exception as error:
                result.set_exception(_why_lost(error))

        task.future().add_done_callback(settle)
        return result

    def close(self) -> None:
        with self._cleanup:
            for task in list(self._tasks.values()):
                ray.cancel(task, force=True)


def _call(function: Callable[..., Any], *args: Any) -> Any:
    return function(*args)


def _why_lost(error: Exception) -> BaseException:
    if isinstance(error, ray.exceptions.OutOfMemoryError):
        return RunError("its node ran out of memory; try fewer --jobs")
    if isinstance(error, ray.exceptions.WorkerCrashedError | ray.exceptions.NodeDiedError):
        return RunError("its process died")
    return _plain(error)


class RayLayout:
    """Each component is a Ray actor. Ray restarts one whose process dies, and repeats its call."""

    name = "ray"
    serial = False

    def __init__(self, config: RunConfig) -> None:
        self._config = config
        self._hosts: dict[str, Any] = {}
        # A run that is a task of a sweep has its actors on the sweep's Ray, and they end with that task.
        is_task = ray.is_initialized() and ray.get_runtime_context().worker.mode == ray.WORKER_MODE
        self._gpu_shares = {"replay": 0.0} if is_task else _GPU_SHARES  # the runs of a sweep share GPUs
        self._cleanup = ExitStack() if is_task else _session(config.address, config.references)
        self.cores, self.gpus = (int(ray.cluster_resources().get(kind, 0)) for kind in ("CPU", "GPU"))

    def call(self, worker: str, method: str, *args: Any, leave_payload: bool = False) -> Future[Any]:
        if worker not in self._hosts:
            # Real robots cannot wait, so on a full machine their gateway and their clients come first.
            niceness = 0 if self._config.port is None else _NICENESS.get(worker, _NICENESS["evaluator"])
            self._hosts[worker] = ray.remote(Host).options(**self._options(worker)).remote(niceness)
        host = self._hosts[worker]
        result = Future[Any]()
        if leave_payload:
            reply, payload = host.call.options(num_returns=2).remote(method, *args)
        else:
            reply = host.call.remote(method, *args)

        def settle(done: Future[Any]) -> None:
            try:
                result.set_result((done.result(), payload) if leave_payload else done.result())
            except Exception as error:
                result.set_exception(_plain(error))

        reply.future().add_done_callback(settle)
        return result

    def share(self, value: Any) -> Any:
        return ray.put(value)  # owned by this process, so it outlives the learner

    def replace(self, worker: str) -> None:
        ray.kill(self._hosts.pop(worker))

    def close(self) -> None:
        with self._cleanup:
            for worker in list(self._hosts):
                self.replace(worker)

    def _options(self, worker: str) -> dict[str, Any]:
        options = {
            "num_cpus": 0,  # so that the number of robots never depends on the number of cores
            "memory": 2**20,  # Ray places an actor that reserves nothing at random, whatever it is told
            "max_restarts": self._config.recovery.max_restarts + 1,  # the supervisor gives up first
            "max_task_retries": -1,
        }
        plans_on_gpu = self.gpus and self._config.planner_compute.device != "cpu"
        if worker not in ("learner", "replay", GATEWAY) and not plans_on_gpu:
            return {**options, "scheduling_strategy": "SPREAD"}
        # Chosen anew for each replacement, and binding: a learner must not wait for a GPU that has died.
        nodes = [entry for entry in ray.nodes() if entry["Alive"]]
        here = ray.get_runtime_context().get_node_id()
        if worker == GATEWAY:
            nodes = [entry for entry in nodes if entry["NodeID"] == here]
        wants_gpu = bool(plans_on_gpu) if worker == GATEWAY else self._config.device != "cpu"
        chosen, gpus = place_learner(nodes, here, wants_gpu)
        strategy = NodeAffinitySchedulingStrategy(chosen, soft=False)
        share = self._gpu_shares.get(worker, _PLANNER_GPU_SHARE)
        return {**options, "scheduling_strategy": strategy, "num_gpus": gpus * share}


def place_learner(nodes: list[dict[str, Any]], here: str, wants_gpu: bool) -> tuple[str, int]:
    """A node with a GPU if there is one, this node among equals; and how many GPUs to reserve there."""

    def has_gpu(entry: dict[str, Any]) -> bool:
        return wants_gpu and entry["Resources"].get("GPU", 0) >= 1

    best = max(nodes, key=lambda entry: (has_gpu(entry), entry["NodeID"] == here))
    return best["NodeID"], int(has_gpu(best))


def _connect(address: str, modules: list[str]) -> None:
    if not services.find_node_ids():  # Ray would wait a minute for one
        raise InputError(f"no Ray node runs on this machine; start one with: setfleet cluster join {address}")
    try:
        ray.init(address, runtime_env={"py_modules": modules} if modules else None, **_INIT)
    except ray.exceptions.AuthenticationError:  # a kind of ConnectionError, which `quiet_ray` explains
        raise
    except ConnectionError as error:
        raise InputError(
            f"cannot use the cluster at {address}: {describe(error.__cause__ or error)}"
        ) from error


def _plain(error: BaseException) -> BaseException:
    """The component's own exception, with the remote traceback as a note."""
    if isinstance(error, ray.exceptions.RayTaskError):
        cause: BaseException = error.cause
        cause.add_note(str(error))
        return cause
    if isinstance(error, ray.exceptions.ActorDiedError | ray.exceptions.ActorUnschedulableError):
        return WorkerLostError("its node is gone, or its process keeps dying")
    return error
