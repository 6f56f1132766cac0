import json
import socket
import subprocess
import sys

import pytest

from setfleet.cli.main import setfleet as group
from tests.processes import QUICK_FLAGS, setfleet

SUMMARY_KEYS = {
    *("engine", "replay", "robots", "episodes", "env_steps", "teacher_steps", "windows", "updates"),
    *("weight_version", "success", "seconds", "correction_to_effect_p95"),
}


def test_train_status_and_eval_print_one_json_object_whatever_the_task_prints(tmp_path):
    run, config = tmp_path / "run", tmp_path / "run.toml"
    config.write_text("robots = 9\nmax_updates = 30\n[teacher]\nnoise = 1\n")
    flags = ["--lockstep", "--robots", 2, "--config", config, "--set", "method=dp", *QUICK_FLAGS]
    trained = setfleet("train", "tests.toys:chatty", "--out", run, *flags, "--json")
    summary = json.loads(trained.stdout)
    assert summary.keys() >= SUMMARY_KEYS
    assert (summary["robots"], summary["updates"], summary["inside_share"]) == (2, 30, None)
    assert "lockstep, memory table" in trained.stderr.splitlines()[0]
    assert json.loads(setfleet("status", run, "--watch", "--json").stdout) == summary
    evaluated = json.loads(setfleet("eval", run, "--episodes", 3, "--json").stdout)
    assert (evaluated["episodes"], len(evaluated["interval"])) == (3, 2)
    again = setfleet("train", "tests.toys:chatty", "--out", run)
    assert (again.returncode, "--resume" in again.stderr) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train cann", "did you mean 'can'?"),
        ("train", "no task given"),
        ("train can --robot 2", "--robots"),
        ("train can --robots many", "not a valid integer"),
        ("train can --preset papr", "did you mean 'paper'?"),
        ("train can --set learner.learningrate=1", "learner.learning_rate"),
        ("train can --set robots", "KEY=VALUE"),
        ("train can --config none.toml", "cannot read none.toml"),
        ("train nowhere:task", "No module named 'nowhere'"),
        ("train can --resume", "--out"),
        ("train can --address nonsense", "HOST:PORT"),
        ("trian can", "train"),
        ("train can --lockstep --port 0", "rules out real robots"),
        ("train can --port 0 --set gateway.host=0.0.0.0", "unencrypted"),
        ("train --spec none.toml", "cannot read none.toml"),
        ("robot pusht", "--gateway"),
        ("robot pusht --gateway ws://127.0.0.1:1", "SETFLEET_TOKEN"),
        ("serve nothing", "not a run folder"),
        ("eval nothing", "not a run folder"),
        ("cluster head --ip 127.0.0.1", "SETFLEET_TOKEN"),
    ],
)
def test_bad_input_is_refused_in_one_line_before_anything_starts(tmp_path, arguments, message):
    result = setfleet(*arguments.split(), cwd=tmp_path)
    assert (result.returncode, result.stdout, len(result.stderr.splitlines())) == (2, "", 1)
    assert message in result.stderr
    assert not list(tmp_path.iterdir())


def test_an_address_where_nothing_listens_is_refused(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        result = setfleet("train", "can", "--address", f"127.0.0.1:{closed.getsockname()[1]}", cwd=tmp_path)
    assert (result.returncode, "no cluster answers" in result.stderr) == (2, True)


def test_every_command_has_an_example():
    def commands(parent):
        return [parent, *(c for child in getattr(parent, "commands", {}).values() for c in commands(child))]

    assert all(command.epilog.startswith("Example: setfleet") for command in commands(group))


@pytest.mark.parametrize("arguments", [["--help"], ["train", "can", "--set", "robot=1"]])
def test_help_and_refusals_load_no_heavy_library(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "setfleet", *arguments]
    imported = {
        line.split("|")[-1].strip()
        for line in subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    }
    assert "click" in imported
    assert not imported & {"torch", "ray", "tensorflow", "robosuite", "mujoco"}


def test_without_reverb_the_memory_table_serves_and_asking_for_reverb_is_an_error(monkeypatch):
    from setfleet.core.errors import InputError
    from setfleet.system.components import choose_table
    from setfleet.system.configuration.config import resolve

    monkeypatch.setitem(sys.modules, "reverb", None)
    assert choose_table(resolve({"task": "can"})) == "memory"
    with pytest.raises(InputError, match="--replay memory"):
        choose_table(resolve({"task": "can", "replay": "reverb"}))
