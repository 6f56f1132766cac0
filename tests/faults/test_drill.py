from benchmarks.fault_drill import run_drill
from tests.fakes import REACH


def test_one_kill_of_each_component_and_of_the_driver(tmp_path):
    result = run_drill(REACH, kills=5, seed=0, out=tmp_path / "run")
    assert len(result["kills"]) == 5
    assert result["acknowledged_steps"] > 0
    assert [result[key] for key in ("lost_steps", "doubled_steps", "gaps", "repeated_versions")] == [0] * 4
    assert result["success"] >= 0.9
