"""The commands for a robot's own computer. It has no click, so they use argparse."""

import argparse
import json
import logging
import sys
import threading
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from typing import Any, NoReturn

import setfleet
from setfleet.core.errors import InputError

COMMANDS = {
    ("robot",): (
        "Run a robot's driver, or a built-in task as a fake arm, for a gateway.",
        "Example: setfleet robot mylab:Arm --spec arm.toml --limits limits.toml --gateway ws://127.0.0.1:8765",
    ),
    ("check", "robot"): (
        "Read a robot's sensors, print its limits, and try small moves that you confirm.",
        "Example: setfleet check robot mylab:Arm --spec arm.toml --limits limits.toml",
    ),
    ("operate",): (
        "Use this machine's SpaceMouse on the robot that you claim in the console.",
        "Example: setfleet operate --gateway ws://127.0.0.1:8765 --operator day-shift",
    ),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(message)


def _add_driver(add: Callable[..., object]) -> None:
    add("driver", metavar="NAME", help="module:Class, or a built-in task.")
    add("--spec", metavar="FILE.toml", help="What the robot senses and accepts.")
    add("--limits", metavar="FILE.toml", help="What it may do. A real robot has no default.")
    add("--name", help="As operators see it. Default: the computer's, or the task's.")
    add("--spool", metavar="DIR", help="For its steps and its stop latch. Default: ~/.local/state/setfleet.")
    add("--spacemouse", action="store_true", help="A SpaceMouse is attached here.")
    add("--obs", metavar="state|image", help="Of a fake arm.")
    add("--control", metavar="absolute|velocity", help="Of a fake arm.")


def _add_gateway(add: Callable[..., object]) -> None:
    add("--gateway", metavar="URL", required=True, help="The token is read from SETFLEET_TOKEN.")
    add("--ca-file", metavar="FILE.pem", help="Trust this certificate.")
    add("--insecure", action="store_true", help="Allow ws:// beyond this computer.")


def _add_running(add: Callable[..., object]) -> None:
    add(
        "--channel", metavar="latest|stable", default="latest", help="The weights to follow. Default: latest."
    )
    add(
        "--activity",
        metavar="NAME",
        help="policy, shadow, demonstration or play. Default for a real robot: shadow.",
    )
    add("--arm", action="store_true", help="Arm at the start, unless it was stopped.")
    add(
        "--attended",
        action=argparse.BooleanOptionalAction,
        help="The policy drives only while somebody has claimed it. Default for a real robot on latest.",
    )
    add("--operator", metavar="NAME", help="Who uses the SpaceMouse. Default: your user name.")
    add("--spool-gb", type=float, default=4.0, help="It holds when so much is waiting. Default: 4.")
    add("--teacher", metavar="scripted", help="Let the task's scripted teacher correct a fake arm.")
    add("--max-steps", type=int, help="Of a fake arm's episode.")
    add("--until-eof", action="store_true", help="End when standard input does.")


def _robot(until_eof: bool, **options: Any) -> None:
    ended = threading.Event()

    def wait_for_eof() -> None:
        with open(0, "rb", buffering=0, closefd=False) as unbuffered:  # a buffer's lock would block the exit
            unbuffered.read()
        ended.set()

    if until_eof:
        threading.Thread(target=wait_for_eof, daemon=True).start()
    setfleet.run_robot(should_end=ended.is_set, **options)


def _check(yes: bool, as_json: bool, **options: Any) -> None:
    def confirm(question: str) -> bool:
        return yes or input(f"{question} [y/N] ").strip().lower() in ("y", "yes")

    may_ask = yes or (sys.stdin.isatty() and ":" in options["driver"])
    with redirect_stdout(sys.stderr):
        result = setfleet.check_robot(confirm=confirm if may_ask else None, **options)
    verdict = "no problem found" + (
        "" if result["moved"] else "; nothing was moved, which takes a terminal or --yes"
    )
    print(json.dumps(result) if as_json else "\n".join(result["problems"]) or verdict)
    sys.exit(0 if result["ok"] else 1)


def _operate(**options: Any) -> None:
    setfleet.operate(**options)


def parse(arguments: list[str]) -> Callable[[], None] | None:
    """The command with its options, if it is one of these."""
    words = next((words for words in COMMANDS if tuple(arguments[: len(words)]) == words), None)
    if not words:
        return None
    purpose, example = COMMANDS[words]
    parser = _Parser(f"setfleet {' '.join(words)}", description=purpose, epilog=example, allow_abbrev=False)
    add = parser.add_argument
    if words[0] != "operate":
        _add_driver(add)
    if words[0] == "check":
        add("--yes", action="store_true", help="Make the moves without asking.")
        add("--json", dest="as_json", action="store_true", help="Print one JSON object.")
    else:
        _add_gateway(add)
    if words[0] == "robot":
        _add_running(add)
    elif words[0] == "operate":
        add("--operator", metavar="NAME", required=True, help="Your name in the console.")
    commands: dict[str, Callable[..., None]] = {"robot": _robot, "check": _check, "operate": _operate}
    return partial(commands[words[0]], **vars(parser.parse_args(arguments[len(words) :])))


def run(command: Callable[[], None]) -> None:
    logging.getLogger("setfleet").setLevel(logging.INFO)
    logging.getLogger("setfleet").addHandler(logging.StreamHandler())
    command()
