"""Builds the Grafana dashboards, and the files that set up Grafana and Prometheus for them."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from string import ascii_uppercase
from typing import Any

import yaml
from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.common import LegendDisplayMode, LegendPlacement
from grafana_foundation_sdk.models.dashboard import (
    DashboardCursorSync,
    DataSourceRef,
    Threshold,
    ThresholdsMode,
    VariableRefresh,
)

from setfleet.core import tokens
from setfleet.core.errors import InputError
from setfleet.core.files import PathLike, writing
from setfleet.deploy.monitoring.alerts import alert_rules
from setfleet.deploy.monitoring.panels import DASHBOARDS, Panel
from setfleet.deploy.monitoring.vitals import scrape_token

TAG = "setfleet"
SOURCE_UID = "setfleet-prometheus"
PROMETHEUS_URL = "http://127.0.0.1:9090"
_SOURCE = DataSourceRef("prometheus", SOURCE_UID)
_MARK = "# Written by `setfleet dashboards export`, which replaces it.\n"
_MARKED = {"promote": "green", "rollback": "red"}


def _panel(panel: Panel) -> Any:
    built: Any
    if panel.is_figure:
        steps = (
            [Threshold(None, "green"), Threshold(1, "red")] if panel.is_trouble else [Threshold(None, "text")]
        )
        built = stat.Panel().span(6).height(4).reduce_options(common.ReduceDataOptions().calcs(["last"]))
        built.no_value("no data").thresholds(
            dashboard.ThresholdsConfig().mode(ThresholdsMode.ABSOLUTE).steps(steps)
        )
    else:
        legend = common.VizLegendOptions().show_legend(True).display_mode(LegendDisplayMode.LIST)
        built = timeseries.Panel().span(12).height(8).min(0).legend(legend.placement(LegendPlacement.BOTTOM))
    for letter, (legend_text, query) in zip(ascii_uppercase, panel.queries.items(), strict=False):
        expression = query.replace("$R", 'instance="$run"').replace("$T", "$__rate_interval")
        target = prometheus.Dataquery().expr(expression).legend_format(legend_text).ref_id(letter)
        built.with_target(
            target.instant() if panel.is_figure else target
        )  # else a dead run's last value stays
    return built.title(panel.title).unit(panel.unit).datasource(_SOURCE)


def build(name: str) -> dict[str, Any]:
    run = (
        dashboard.QueryVariable("run")
        .datasource(_SOURCE)
        .query("label_values(setfleet_steps_total, instance)")
    )
    built = dashboard.Dashboard(f"setfleet: {name}").uid(f"setfleet-{name}").tags([TAG]).refresh("5s")
    built.time("now-30m", "now").tooltip(DashboardCursorSync.CROSSHAIR)
    built.with_variable(run.refresh(VariableRefresh.ON_TIME_RANGE_CHANGED))
    for what, colour in _MARKED.items():
        decided = f'changes(setfleet_decisions_total{{instance="$run",what="{what}"}}[15s]) > 0'
        built.annotation(
            dashboard.AnnotationQuery().name(what).datasource(_SOURCE).icon_color(colour).expr(decided)
        )
    pushed = dashboard.AnnotationTarget().type("tags").tags([TAG]).limit(100).match_any(False)
    own = DataSourceRef("grafana", "-- Grafana --")
    built.annotation(
        dashboard.AnnotationQuery().name("pushed decisions").datasource(own).icon_color("blue").target(pushed)
    )
    for number, panel in enumerate(DASHBOARDS[name], start=1):
        built.with_panel(_panel(panel).id(number))
    plain: dict[str, Any] = json.loads(JSONEncoder().encode(built.build()))
    for marks in plain["annotations"]["list"]:
        if "expr" in marks:
            marks["step"] = "5s"  # at Grafana's own 60 s, most decisions would fall between two looks
    return plain


def data_source(prometheus_url: str) -> dict[str, Any]:
    if not re.match(r"https?://[^\s/]", prometheus_url):
        raise InputError(f"Prometheus's address is http://HOST:PORT, not {prometheus_url!r}")
    return {
        "name": "setfleet Prometheus",
        "uid": SOURCE_UID,
        "type": "prometheus",
        "access": "proxy",
        "url": prometheus_url,
        "jsonData": {"timeInterval": "5s"},
    }


def export_dashboards(
    out: PathLike,
    targets: Sequence[str] = ("127.0.0.1:9464",),
    prometheus_url: str = PROMETHEUS_URL,
) -> list[str]:
    """Writes the files into `out`, and returns their paths. `targets` are the runs' HOST:PORT."""
    folder = Path(out).expanduser().resolve()
    for target in targets:
        if (
            not re.fullmatch(r"([\w.-]+|\[[0-9a-fA-F:]+\]):\d{1,5}", target)
            or int(target.rpartition(":")[2]) > 65535
        ):
            raise InputError(f"a target is HOST:PORT, not {target!r}")
    job: dict[str, Any] = {"job_name": "setfleet", "static_configs": [{"targets": list(targets)}]}
    if secret := tokens.secret():
        job["authorization"] = {"credentials": scrape_token(secret)}
    provider = {
        "name": TAG,
        "folder": TAG,
        "folderUid": TAG,
        "type": "file",
        "options": {"path": str(folder / "dashboards")},
    }
    timing = {"scrape_interval": "5s", "evaluation_interval": "5s"}
    documents = {
        "prometheus.yml": {"global": timing, "rule_files": ["alerts.yml"], "scrape_configs": [job]},
        "alerts.yml": alert_rules(),
        "provisioning/datasources/setfleet.yml": {
            "apiVersion": 1,
            "datasources": [data_source(prometheus_url)],
        },
        "provisioning/dashboards/setfleet.yml": {"apiVersion": 1, "providers": [provider]},
    }
    texts = {
        name: yaml.safe_dump(document, sort_keys=False, width=200) for name, document in documents.items()
    }
    texts |= {f"dashboards/{name}.json": json.dumps(build(name), indent=2) for name in DASHBOARDS}
    with writing(folder):
        for name in ("prometheus.yml", "alerts.yml"):  # names that a Prometheus of the user's own may have
            if (folder / name).exists() and not (folder / name).read_bytes().startswith(_MARK.encode()):
                raise InputError(f"{folder / name} was not written by setfleet; choose another --out")
        for name, text in texts.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(_MARK + text if name in documents else text, "utf-8")
    return [str(folder / name) for name in texts]
