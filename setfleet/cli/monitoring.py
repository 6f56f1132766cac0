"""`setfleet report` and `setfleet dashboards`."""

from typing import Any

import click

import setfleet
from setfleet.cli.output import json_option, print_result, stdout_to_stderr


@click.command(epilog="Example: setfleet report runs/first")
@click.argument("run")
@click.option("--out", metavar="FILE.html", help="Default: RUN/report.html.")
@click.option("--film/--no-film", default=True, help="Film one episode, where it can be rendered.")
@json_option
def report(as_json: bool, **options: Any) -> None:
    """Write RUN's report, as one HTML file."""
    with stdout_to_stderr():
        path = setfleet.report(**options)
    print_result({"report": path}, as_json, path)


@click.group(epilog="Example: setfleet dashboards export --out monitoring")
def dashboards() -> None:
    """Set up Grafana and Prometheus."""


@dashboards.command(epilog="Example: setfleet dashboards export --out monitoring --target 127.0.0.1:9464")
@click.option("--out", metavar="DIR", required=True)
@click.option(
    "--target",
    "targets",
    metavar="HOST:PORT",
    multiple=True,
    default=["127.0.0.1:9464"],
    show_default=True,
    help="A run's metrics; repeatable.",
)
@click.option(
    "--prometheus-url", default="http://127.0.0.1:9090", show_default=True, help="As Grafana reaches it."
)
@json_option
def export(as_json: bool, **options: Any) -> None:
    """Write the dashboards, provisioning files, a scrape config and alert rules."""
    paths = setfleet.export_dashboards(**options)
    print_result({"files": paths}, as_json, "\n".join(paths))


@dashboards.command(epilog="Example: setfleet dashboards push --url http://127.0.0.1:3000")
@click.option("--url", required=True, help="Grafana's. The token is read from GRAFANA_TOKEN.")
@click.option("--prometheus-url", help="As Grafana reaches it. At first: http://127.0.0.1:9090.")
@click.option("--run", metavar="RUN", help="Also add its promotions and rollbacks as annotations.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, 3600, min_open=True),
    default=10.0,
    show_default=True,
    help="Seconds.",
)
@click.option("--insecure", is_flag=True, help="Allow http:// beyond this computer.")
@json_option
def push(as_json: bool, **options: Any) -> None:
    """Install the dashboards in Grafana. Doing it again replaces them."""
    result = setfleet.push_dashboards(**options)
    left = [f"left as provisioned: {name}" for name in result["provisioned"]]
    print_result(
        result, as_json, "\n".join([*result["dashboards"], *left, f"{result['annotations']} new annotations"])
    )
