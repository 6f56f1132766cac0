"""A fleet of robots that learns from being corrected, while it works.

Names are imported on first use, so `import setfleet` loads none of torch, Ray, TensorFlow or robosuite.
"""

from importlib import import_module
from typing import Any

_MODULES = {  # `__init__.pyi` gives the same names to type checkers
    "core.errors": ("InputError", "RunError", "SetfleetError"),
    "core.records": ("Correction",),
    "deploy.robot.driver": ("Reading",),
    "system.shifts.retracting": ("read_decisions", "restore", "retract"),
    "system.shifts.robots": ("check_robot", "operate", "run_robot"),
    "system.shifts.serving": ("serve", "serving", "tokens"),
    "system.shifts.weights": ("list_weights", "promote", "rollback", "unpin"),
    "deploy.monitoring.dashboards": ("export_dashboards",),
    "system.reports.dashboards": ("push_dashboards",),
    "system.reports.reporting": ("report",),
    "system.processes.cluster": ("cluster_head", "cluster_join"),
    "system.trials.checks": ("check_task", "check_teacher"),
    "system.data.files": ("data_info", "export_data", "import_data"),
    "system.data.annotating": ("annotate",),
    "system.data.generating": ("generate_data",),
    "system.trials.detecting": ("calibrate", "detect"),
    "system.trials.choosing": ("headroom", "rerank"),
    "system.studies.sweeping": ("sweep",),
    "system.studies.comparing": ("compare",),
    "system.doctor": ("doctor",),
    "system.trials.testing": ("evaluate",),
    "system.runs": ("load_policy", "read_log", "scale", "status", "stop"),
    "system.training": ("train",),
    "tasks.gym_task": ("Task",),
}
__all__ = sorted(name for names in _MODULES.values() for name in names)


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"setfleet.{module}"), name)
    raise AttributeError(f"module 'setfleet' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
