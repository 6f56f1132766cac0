"""The benchmarks run and report in the agreed form. Their figures are not judged here."""

import json
import subprocess
import sys

import pytest


@pytest.mark.parametrize("name", ["plan", "gpu"])
def test_a_quick_trial_gives_both_figures_and_their_ratio(name):
    command = [sys.executable, "-X", "importtime", "-m", "benchmarks", name, "--quick", "--json"]
    ended = subprocess.run(command, capture_output=True, text=True, check=True)
    result = json.loads(ended.stdout)
    quotient = result["ours"] / result["baseline"]
    assert result["ratio"] == pytest.approx(quotient if "/s" in result["unit"] else 1 / quotient, rel=0.01)
    if name == "gpu":
        imported = {line.split("|")[-1].strip() for line in ended.stderr.splitlines()}
        assert "torch" in imported
        assert not imported & {"ray", "reverb", "robosuite", "mujoco"}
