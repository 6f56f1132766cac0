"""`setfleet cluster`."""

import click

import setfleet

_ip_option = click.option("--ip", required=True, help="This machine's address, as the others reach it.")


@click.group(epilog="Example: setfleet cluster head --ip 10.0.0.1")
def cluster() -> None:
    """Run one node of a Ray cluster until Ctrl-C. Every node needs the same SETFLEET_TOKEN."""


@cluster.command(epilog="Example: setfleet cluster head --ip 10.0.0.1")
@_ip_option
@click.option("--port", type=click.IntRange(1, 65535), default=6379, show_default=True)
def head(ip: str, port: int) -> None:
    """Start a cluster."""
    from setfleet.cli.display import progress_display

    with progress_display():
        setfleet.cluster_head(ip, port)


@cluster.command(epilog="Example: setfleet cluster join 10.0.0.1:6379 --ip 10.0.0.2")
@click.argument("address")
@_ip_option
def join(address: str, ip: str) -> None:
    """Add this machine to the cluster at ADDRESS."""
    from setfleet.cli.display import progress_display

    with progress_display():
        setfleet.cluster_join(address, ip)
