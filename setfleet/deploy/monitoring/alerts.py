"""The alert rules, as Prometheus reads them."""

from typing import Any


def _takeover_share(span: str) -> str:
    return f"increase(setfleet_teacher_steps_total{span}) / increase(setfleet_steps_total{span})"


_RECENT, _BEFORE = _takeover_share("[5m]"), _takeover_share("[30m] offset 5m")
_RULES = {  # name: condition, for how long, severity, summary
    "RobotSilent": (
        "setfleet_robot_up == 0",
        "30s",
        "critical",
        "Robot {{ $labels.robot }} cannot be reached.",
    ),
    "RunSilent": (
        '(up{job="setfleet"} == 0 and on (instance) last_over_time(setfleet_steps_total[15m]))'
        " or setfleet_figures_age_seconds > 120",
        "30s",
        "critical",
        "The run has ended, died or hung.",
    ),
    "LearnerStalled": (
        "setfleet_backlog_updates > 0 and increase(setfleet_updates_total[1m]) == 0",
        "1m",
        "critical",
        "The learner has credit and makes no updates.",
    ),
    "VersionRejected": (
        "increase(setfleet_rejected_versions_total[5m]) > 0",
        "0s",
        "warning",
        "The gate has kept new weights from the robots.",
    ),
    "HelpOverdue": (
        "setfleet_robot_help_wait_seconds > 120 and setfleet_robot_up == 1",
        "0s",
        "warning",
        "Robot {{ $labels.robot }} has waited over two minutes for a person.",
    ),
    "TakeoversRising": (
        f"{_RECENT} > 0.1 + {_BEFORE}",
        "5m",
        "warning",
        "Teachers drive a share of the steps that is over 10 points above that of the half hour before.",
    ),
    "DiskLow": ("setfleet_disk_free_bytes < 2e9", "1m", "critical", "The run's disk has under 2 GB free."),
}


def alert_rules() -> dict[str, Any]:
    rules = [
        {
            "alert": f"Setfleet{name}",
            "expr": condition,
            "for": wait,
            "labels": {"severity": severity},
            "annotations": {"summary": summary},
        }
        for name, (condition, wait, severity, summary) in _RULES.items()
    ]
    return {"groups": [{"name": "setfleet", "rules": rules}]}
