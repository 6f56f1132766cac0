import json
import os
import signal

from tests.processes import background, descendants, eventually, is_alive, setfleet


def test_a_crash_costs_one_run_and_ctrl_c_leaves_no_process(tmp_path, study_file):
    toys = "tests.studies.toys"
    lines = {"crash": {"task": f"{toys}:dying"}, "short": {}, "long": {"task": f"{toys}:endless"}}
    study, out = study_file(lines=lines), tmp_path / "out"

    def states():
        return [
            json.loads(path.read_text())["outcome"]["state"] for path in sorted(out.glob("runs/*/*.json"))
        ]

    with background("sweep", study, "--out", out, "--jobs", 2, "--json") as process:
        eventually(lambda: states() == ["failed", "running", "finished"])
        everyone = descendants(process)
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        result = json.loads(process.communicate(timeout=30)[0])
    assert process.returncode == 130
    assert [run["cause"] for run in result["runs"]] == ["its process died", "max_updates", "interrupted"]
    assert not list(filter(is_alive, everyone))
    refused = setfleet("sweep", study, "--out", out)
    assert (refused.returncode, len(refused.stderr.splitlines())) == (2, 1)
