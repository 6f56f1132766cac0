"""`setfleet tap`."""

from typing import Any

import click

import setfleet
from setfleet.cli.output import json_option, print_result, score_text, stdout_to_stderr

_seed_option = click.option("--seed", default=0, show_default=True)
_false_alarms_option = click.option(
    "--false-alarms", type=float, metavar="SHARE", help="Of successful episodes. Default: the run's, 0.05."
)
_COLUMNS = ("auroc", "detected", "detected_early", "false_alarms", "alarm_step", "lead_steps")


@click.group(epilog="Example: setfleet tap detect runs/first")
def tap() -> None:
    """Measure how a run's robots ask for help and choose among their chunks."""


@tap.command(epilog="Example: setfleet tap detect runs/first --plot roc.html")
@click.argument("run")
@click.option("--episodes", default=200, show_default=True, help="That are scored.")
@click.option(
    "--calibration-episodes", default=100, show_default=True, help="Others, that set the thresholds."
)
@_false_alarms_option
@_seed_option
@click.option("--plot", metavar="FILE.html", help="Draw the ROC curves.")
@json_option
def detect(as_json: bool, **options: Any) -> None:
    """Measure how well and how soon each detector foretells the failures of RUN's policy."""
    with stdout_to_stderr():
        result = setfleet.detect(**options)
    rows = [("", *(column.replace("_", " ") for column in _COLUMNS))]
    for name, figures in result["detectors"].items():
        cells = (
            "-" if figures[key] is None else f"{figures[key]:.{0 if 'step' in key else 2}f}"
            for key in _COLUMNS
        )
        rows.append((name.replace("_", " "), *cells))
    table = "\n".join(
        row[0].ljust(14) + "".join(map(str.rjust, row[1:], (2 + len(c) for c in _COLUMNS))) for row in rows
    )
    head = "{failures} of {episodes} episodes failed. AUROC and early detection are up to step {early_steps}."
    print_result(result, as_json, f"{head.format(**result)}\n{table}")


@tap.command(epilog="Example: setfleet tap calibrate runs/first --false-alarms 0.02 --episodes 200")
@click.argument("run")
@click.option("--episodes", default=100, show_default=True)
@_false_alarms_option
@_seed_option
@json_option
def calibrate(as_json: bool, **options: Any) -> None:
    """Set the alarm in RUN's policy file from its own unassisted episodes."""
    with stdout_to_stderr():
        result = setfleet.calibrate(**options)
    text = "about {false_alarms:.1%} of successes will raise the alarm, and at 95% confidence at most"
    text += " {false_alarms_at_most:.1%}, judging by {successes} of them"
    if result["successes"] < result["successes_needed"]:
        text += "; the rate that you asked for takes {successes_needed}, so raise --episodes"
    print_result(result, as_json, text.format(**result))


def _signed(figure: dict[str, Any]) -> str:
    return "{:+.3f} ({:+.3f} to {:+.3f})".format(figure["mean"], *figure["interval"])


@tap.command(epilog="Example: setfleet tap headroom runs/first --episodes 20")
@click.argument("run")
@click.option("--episodes", default=10, show_default=True)
@click.option("--candidates", default=8, show_default=True)
@_seed_option
@json_option
def headroom(as_json: bool, **options: Any) -> None:
    """Branch the simulator, to see what a perfect choice among the chunks of RUN's policy would gain."""
    with stdout_to_stderr():
        result = setfleet.headroom(**options)
    lines = []
    for name in ("clean", "occluded"):
        found = result[name]
        verdict = (
            "are too alike to rank: luck explains the gain"
            if found["too_alike"]
            else "differ by more than luck"
        )
        lines += [
            f"{name}, {found['decisions']} decisions: the candidates {verdict}",
            f"  best of {result['candidates']}, less the first  {_signed(found['headroom'])}",
            f"  the same with identical chunks  {_signed(found['identical'])}",
            *([f"  the scorer's choice  {_signed(found['scorer'])}"] if found["scorer"] else []),
        ]
    print_result(result, as_json, "\n".join(lines))


@tap.command(epilog="Example: setfleet tap rerank runs/first --candidates 8")
@click.argument("run")
@click.option("--episodes", default=400, show_default=True, help="Each is played both ways.")
@click.option("--candidates", default=4, show_default=True)
@_seed_option
@json_option
def rerank(as_json: bool, **options: Any) -> None:
    """Compare executing the scorer's choice of chunk with executing the first."""
    with stdout_to_stderr():
        result = setfleet.rerank(**options)
    verdict = (
        f"it helps; train on with --init and policy.candidates={result['candidates']}"
        if result["helps"]
        else "no measurable help"
    )
    lines = [f"{name} {score_text(result[name], result['episodes'])}" for name in ("reranked", "control")]
    paired = f"gain {_signed(result['gain'])}: {result['wins']} won, {result['losses']} lost; {verdict}"
    print_result(result, as_json, "\n".join([*lines, paired]))
