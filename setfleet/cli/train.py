"""`setfleet train`."""

import shlex
import tomllib
from pathlib import Path
from typing import Any

import click

import setfleet
from setfleet.cli.output import control_option, json_option, obs_option, print_result, stdout_to_stderr
from setfleet.core.errors import InputError


def _assignment(text: str) -> dict[str, Any]:
    """`section.key=value` as a line of TOML. A value that is not TOML is a string."""
    key, equals, value = text.partition("=")
    for candidate in (text, f"{key}='{value.strip()}'") if equals else ():
        try:
            return tomllib.loads(candidate)
        except tomllib.TOMLDecodeError:
            continue
    raise InputError(f"--set takes KEY=VALUE, such as learner.learning_rate=1e-3, not {text!r}")


def _task_and_data(words: tuple[str, ...], data: tuple[str, ...]) -> dict[str, Any]:
    """`--data A B` leaves B among the words."""
    from setfleet.tasks.catalogue import BUILT_IN

    paths = [word for word in words if data and word not in BUILT_IN and Path(word).exists()]
    tasks = [word for word in words if word not in paths]
    if extra := tasks[1:]:
        raise InputError(f"{extra[0]} does not exist" if data else f"give one TASK, not also {extra[0]!r}")
    return {"task": tasks[0] if tasks else None, "data": [*data, *paths] or None}


@click.command(epilog="Example: setfleet train can --out runs/first --robots 8 --teacher-noise 1")
@click.argument("words", metavar="[TASK]", nargs=-1)
@click.option("--out", metavar="RUN", help="The run folder. Default: runs/TASK-DATE-TIME.")
@click.option("--resume", is_flag=True, help="Continue the run in --out.")
@click.option("--config", metavar="FILE.toml", help="Settings that override the preset.")
@click.option("--set", "assignments", metavar="KEY=VALUE", multiple=True, help="Any setting; repeatable.")
@click.option("--preset", metavar="fast|paper", help="The recipe. Default: fast.")
@click.option("--method", metavar="NAME", help="sdp (the default), dp, dpo, or module:attribute.")
@obs_option
@control_option
@click.option("--seed", type=int, help="Default: 0.")
@click.option("--robots", type=int, help="Default: 4.")
@click.option("--operators", type=int, help="Share this many teachers among the robots. Default: one each.")
@click.option("--lockstep/--no-lockstep", default=None, help="One process, exactly repeatable.")
@click.option("--realtime/--no-realtime", default=None, help="Step at the task's rate, as real robots do.")
@click.option("--address", metavar="HOST:PORT", help="Run on this Ray cluster.")
@click.option("--port", type=int, help="Open a gateway for real robots and operators. 0 takes a free port.")
@click.option("--metrics-port", type=int, help="Serve Prometheus metrics, on loopback.")
@click.option("--spec", metavar="FILE.toml", help="Describes real robots, in place of TASK.")
@click.option("--replay", metavar="reverb|memory", help="Default: Reverb where it is installed.")
@click.option("--device", metavar="cpu|cuda", help="Of the learner. Default: a GPU if there is one.")
@click.option(
    "--teacher", "teacher_name", metavar="NAME", help="scripted, human, a trained RUN, or module:attribute."
)
@click.option("--teacher-noise", type=float, help="1 is the paper's Gaussian teacher. Default: 0.")
@click.option("--takeover-steps", type=int, help="How long the teacher drives each time.")
@click.option("--init", metavar="RUN", help="Start from the weights and data of another run.")
@click.option(
    "--data", metavar="PATH ...", multiple=True, help="Learn from these recordings; with --robots, too."
)
@click.option("--stop-at-success", type=float, help="Stop at this unassisted success.")
@click.option("--max-episodes", type=int, help="Stop after this many episodes.")
@click.option("--max-teacher-steps", type=int, help="Stop after this many taught steps.")
@click.option("--max-operator-steps", type=int, help="Stop when operators have spent this many steps.")
@click.option("--max-updates", type=int, help="Stop after this many updates.")
@click.option("--max-seconds", type=float, help="Stop after this time.")
@json_option
def train(
    words: tuple[str, ...],
    data: tuple[str, ...],
    out: str | None,
    resume: bool,
    config: str | None,
    assignments: tuple[str, ...],
    teacher_name: str | None,
    teacher_noise: float | None,
    takeover_steps: int | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Teach a fleet of robots TASK: lift, can, square, two-arm-lift, pusht, maze, or module:attribute.

    With no limit given, the run stops at 0.98 unassisted success or 150 episodes. Any limit replaces both.
    With a gateway, it goes on until it is stopped. With --data and no robots, it makes 10,000 updates.
    """
    from setfleet.cli.display import line, progress_display
    from setfleet.system.configuration.config import merged
    from setfleet.system.processes.interrupts import Interrupted

    teacher = {"teacher": {"name": teacher_name, "noise": teacher_noise, "takeover_steps": takeover_steps}}
    any_given = any(value is not None for value in teacher["teacher"].values())
    settings = merged(
        *map(_assignment, assignments), flags, _task_and_data(words, data), teacher if any_given else {}
    )
    if reserved := settings.keys() & {"out", "resume", "config", "on_progress"}:
        raise InputError(f"{reserved.pop()} is not a setting, so --set cannot give it")
    try:
        with stdout_to_stderr(), progress_display() as show:
            summary = setfleet.train(out=out, resume=resume, config=config, on_progress=show, **settings)
    except Interrupted as interruption:
        summary = interruption.summary
    run = shlex.quote(summary["run"])
    interrupted = summary["state"] == "interrupted"
    if interrupted or summary["state"] == "stopped":
        advice = f"setfleet train --resume --out {run}"
    elif summary["gateway"] or "evaluator" not in summary["workers"]:
        advice = f"setfleet serve {run}"
    else:
        advice = f"setfleet eval {run}"
    print_result(summary, as_json, f"{line(summary)}\nended: {summary['state']}. Next: {advice}")
    if interrupted:
        raise click.Abort
