from .core.errors import InputError, RunError, SetfleetError
from .core.records import Correction
from .system.checks import check_task, check_teacher
from .system.cluster import cluster_head, cluster_join
from .system.doctor import doctor
from .system.runs import load_policy, read_log, scale, status, stop
from .system.testing import evaluate
from .system.training import train
from .tasks.gym_task import Task

__all__ = [
    "Correction",
    "InputError",
    "RunError",
    "SetfleetError",
    "Task",
    "check_task",
    "check_teacher",
    "cluster_head",
    "cluster_join",
    "doctor",
    "evaluate",
    "load_policy",
    "read_log",
    "scale",
    "status",
    "stop",
    "train",
]
