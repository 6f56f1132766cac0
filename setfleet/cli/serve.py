"""`setfleet serve` and `setfleet tokens`."""

from typing import Any

import click

import setfleet
from setfleet.cli.output import json_option, print_result


@click.command(epilog="Example: setfleet serve runs/first --port 8000")
@click.argument("run")
@click.option("--port", type=int, default=8000, show_default=True)
@click.option("--version", type=int, help="Default: stable, else the pinned one, else the run's policy.")
@click.option("--device", default="auto", metavar="cpu|cuda", help="Default: a GPU for a large network.")
@click.option("--host", help="The address to listen on. Default: loopback.")
@click.option("--certificate", metavar="FILE.pem", help="For TLS.")
@click.option("--key", metavar="FILE.pem", help="The certificate's key.")
@click.option("--insecure", is_flag=True, help="Listen beyond loopback without TLS.")
@click.option("--origin", "origins", multiple=True, help="Let pages from here connect, as behind a proxy.")
def serve(run: str, **options: Any) -> None:
    """Serve one version of RUN's policy to robots and openpi clients, until Ctrl-C."""
    from setfleet.cli.display import progress_display

    with progress_display():
        setfleet.serve(run, **options)


@click.command(epilog="Example: setfleet tokens runs/first robot")
@click.argument("run")
@click.argument("role", type=click.Choice(["robot", "operator", "viewer"]), required=False)
@json_option
def tokens(run: str, role: str | None, as_json: bool) -> None:
    """Print the tokens of RUN's gateway, or that of one role."""
    found = setfleet.tokens(run)
    text = found[role] if role else "\n".join(f"{name:10}{token}" for name, token in found.items())
    print_result({role: found[role]} if role else found, as_json, text)
