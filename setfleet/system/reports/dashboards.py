"""`setfleet dashboards push`."""

from typing import Any

from setfleet.core.files import PathLike
from setfleet.deploy.monitoring.grafana import push
from setfleet.system.shifts.retracting import read_decisions


def push_dashboards(
    url: str,
    token: str | None = None,
    prometheus_url: str | None = None,
    run: PathLike | None = None,
    timeout: float = 10.0,
    insecure: bool = False,
) -> dict[str, Any]:
    """Installs the data source and the dashboards. Promotions and rollbacks in `run` become annotations."""
    return push(url, token, prometheus_url, read_decisions(run) if run else [], timeout, insecure)
