"""What the three dashboards show. In a query, `$R` is the chosen run and `$T` a rate's interval."""

from typing import NamedTuple


class Panel(NamedTuple):
    title: str
    unit: str  # as Grafana names it
    queries: dict[str, str]  # by legend
    is_figure: bool = False  # one large number, not a chart
    is_trouble: bool = False  # whether that number should be zero


def _rate(counter: str) -> str:
    return f"rate(setfleet_{counter}_total{{$R}}[$T])"


_ROBOT = "{{robot}}"
_EFFECT = "sum by (le) (rate(setfleet_correction_to_effect_seconds_bucket{$R}[$T]))"
_TAUGHT_SECONDS = "sum(increase(setfleet_teacher_seconds_total{$R}[5m]))"
_SUCCESSES = 'sum(increase(setfleet_episodes_total{$R,outcome="success"}[5m]))'

DASHBOARDS = {
    "fleet": [
        Panel("Robots up", "none", {"up": "sum(setfleet_robot_up{$R})"}, is_figure=True),
        Panel(
            "Robots down", "none", {"down": "sum(1 - setfleet_robot_up{$R})"}, is_figure=True, is_trouble=True
        ),
        Panel(
            "Waiting for a person",
            "none",
            {"waiting": "setfleet_unanswered_help_requests{$R}"},
            is_figure=True,
            is_trouble=True,
        ),
        Panel("Longest wait", "s", {"wait": "max(setfleet_robot_help_wait_seconds{$R})"}, is_figure=True),
        Panel(
            "Risk; from 1 a robot asks for help", "none", {"{{robot}}": "topk(8, setfleet_robot_risk{$R})"}
        ),
        Panel("Robots by mode", "none", {"{{mode}}": "sum by (mode) (setfleet_robot_mode{$R})"}),
        Panel(
            "Takeover share",
            "percentunit",
            {_ROBOT: f"{_rate('robot_teacher_steps')} / {_rate('robot_steps')}"},
        ),
        Panel("Heartbeat age", "s", {_ROBOT: "setfleet_robot_heartbeat_age_seconds{$R}"}),
        Panel("Loop rate", "hertz", {_ROBOT: _rate("robot_ticks")}),
        Panel("Weight age", "s", {_ROBOT: "setfleet_robot_weight_age_seconds{$R}"}),
        Panel("Limit clips", "ops", {_ROBOT: _rate("robot_limit_clips")}),
    ],
    "learning": [
        Panel(
            "Unassisted success",
            "percentunit",
            {"success": "setfleet_unassisted_success_ratio{$R}"},
            is_figure=True,
        ),
        Panel("Teacher steps", "none", {"steps": "setfleet_teacher_steps_total{$R}"}, is_figure=True),
        Panel(
            "Episodes",
            "none",
            {"episodes": 'sum(setfleet_episodes_total{$R,outcome!="aborted"})'},
            is_figure=True,
        ),
        Panel(
            "Unanswered help requests",
            "none",
            {"waiting": "setfleet_unanswered_help_requests{$R}"},
            is_figure=True,
            is_trouble=True,
        ),
        Panel(
            "Unassisted success, with its 95% interval",
            "percentunit",
            {
                name: f"setfleet_unassisted_success{part}_ratio{{$R}}"
                for name, part in (("success", ""), ("low", "_low"), ("high", "_high"))
            },
        ),
        Panel("Takeover share", "percentunit", {"share": f"{_rate('teacher_steps')} / {_rate('steps')}"}),
        Panel(
            "Successes per minute that teachers drove",
            "none",
            {"successes": f"60 * {_SUCCESSES} / ({_TAUGHT_SECONDS} > 0)"},
        ),
        Panel("Loss", "none", {"loss": "setfleet_loss{$R}"}),
        Panel("Set radius", "none", {"radius": "setfleet_set_radius{$R}"}),
        Panel("Policy samples inside their sets", "percentunit", {"inside": "setfleet_inside_set_ratio{$R}"}),
    ],
    "pipeline": [
        Panel(
            "Components down",
            "none",
            {"down": "sum(1 - setfleet_component_up{$R})"},
            is_figure=True,
            is_trouble=True,
        ),
        Panel("Updates owed", "none", {"owed": "setfleet_backlog_updates{$R}"}, is_figure=True),
        Panel(
            "Rejected versions",
            "none",
            {"rejected": "setfleet_rejected_versions_total{$R}"},
            is_figure=True,
            is_trouble=True,
        ),
        Panel("Free disk", "bytes", {"free": "setfleet_disk_free_bytes{$R}"}, is_figure=True),
        Panel("The learner's time", "percentunit", {"{{use}}": _rate("learner_seconds")}),
        Panel(
            "Correction to effect", "s", {f"p{n}": f"histogram_quantile(0.{n}, {_EFFECT})" for n in (50, 95)}
        ),
        Panel("Steps and updates", "ops", {"steps": _rate("steps"), "updates": _rate("updates")}),
        Panel("Updates per step", "none", {"{{kind}}": "setfleet_updates_per_step{$R}"}),
        Panel(
            "Windows", "none", {"made": "setfleet_windows{$R}", "{{reason}}": "setfleet_dropped_windows{$R}"}
        ),
        Panel("Restarts", "none", {"{{component}}": "setfleet_restarts_total{$R}"}),
        Panel("Disk", "bytes", {"log": "setfleet_log_bytes{$R}", "free": "setfleet_disk_free_bytes{$R}"}),
    ],
}
