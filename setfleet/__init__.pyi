from .core.errors import InputError, RunError, SetfleetError
from .core.records import Correction
from .deploy.monitoring.dashboards import export_dashboards
from .deploy.robot.driver import Reading
from .system.data.annotating import annotate
from .system.data.files import data_info, export_data, import_data
from .system.data.generating import generate_data
from .system.doctor import doctor
from .system.processes.cluster import cluster_head, cluster_join
from .system.reports.dashboards import push_dashboards
from .system.reports.reporting import report
from .system.runs import load_policy, read_log, scale, status, stop
from .system.shifts.retracting import read_decisions, restore, retract
from .system.shifts.robots import check_robot, operate, run_robot
from .system.shifts.serving import serve, serving, tokens
from .system.shifts.weights import list_weights, promote, rollback, unpin
from .system.studies.comparing import compare
from .system.studies.sweeping import sweep
from .system.training import train
from .system.trials.checks import check_task, check_teacher
from .system.trials.choosing import headroom, rerank
from .system.trials.detecting import calibrate, detect
from .system.trials.testing import evaluate
from .tasks.gym_task import Task

__all__ = [
    "Correction",
    "InputError",
    "Reading",
    "RunError",
    "SetfleetError",
    "Task",
    "annotate",
    "calibrate",
    "check_robot",
    "check_task",
    "check_teacher",
    "cluster_head",
    "cluster_join",
    "compare",
    "data_info",
    "detect",
    "doctor",
    "evaluate",
    "export_dashboards",
    "export_data",
    "generate_data",
    "headroom",
    "import_data",
    "list_weights",
    "load_policy",
    "operate",
    "promote",
    "push_dashboards",
    "read_decisions",
    "read_log",
    "report",
    "rerank",
    "restore",
    "retract",
    "rollback",
    "run_robot",
    "scale",
    "serve",
    "serving",
    "status",
    "stop",
    "sweep",
    "tokens",
    "train",
    "unpin",
]
