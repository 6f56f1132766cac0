from .core.errors import InputError, RunError, SetfleetError
from .system.cluster import cluster_head, cluster_join
from .system.runs import evaluate, load_policy, read_log, scale, status, stop
from .system.training import train
from .tasks.gym_task import Task

__all__ = [
    "InputError",
    "RunError",
    "SetfleetError",
    "Task",
    "cluster_head",
    "cluster_join",
    "evaluate",
    "load_policy",
    "read_log",
    "scale",
    "status",
    "stop",
    "train",
]
