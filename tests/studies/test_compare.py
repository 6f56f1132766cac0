import csv
import json
from itertools import product

import pytest
from click.testing import CliRunner

import setfleet
from setfleet.cli.studies import compare
from setfleet.system.studies.folder import (
    Entry,
    Manifest,
    Outcome,
    Place,
    Point,
    Protocol,
    Recipe,
    Record,
    StudyFolder,
)

PROTOCOL = Protocol(eval_episodes=100, eval_seed=0, points=3, point_episodes=100)


def finished(*successes, step=100):
    """With a snapshot every `step` teacher steps."""
    efforts = [{"teacher_steps": step * n, "watched_steps": 7, "updates": n} for n in (1, 2, 3)]
    points = [
        Point(effort=e, success=s, scores={}, episodes=100) for e, s in zip(efforts, successes, strict=True)
    ]
    return Outcome(state="finished", points=points)


def store(path, *rows):
    """Each row is a line, its grid point, an outcome or None for each seed, and maybe the line before."""
    folder, entries = StudyFolder(path), []
    for line, point, outcomes, *after in rows:
        for seed, outcome in enumerate(outcomes):
            before = Place(line=after[0], point=point).run_name(seed) if after else None
            entry = Entry(
                place=Place(line=line, point=point), seed=seed, task=point.get("task", "can"), after=before
            )
            entries.append(entry)
            if outcome:
                recipe = Recipe(settings={}, protocol=PROTOCOL, after=None)
                folder.write_record(entry.name, Record(recipe=recipe, outcome=outcome))
    folder.write_manifest(Manifest(name="test", protocol=PROTOCOL, runs=entries))


def test_intervals_are_student_t_and_lines_meet_at_equal_effort(tmp_path):
    three = [finished(0, 0.2, final) for final in (0.4, 0.5, 0.6)]
    store(tmp_path, ("a", {}, three), ("b", {}, [finished(0.2, 0.6, 1, step=200)]))
    a, b = setfleet.compare(tmp_path, reach=0.5, last=2)["rows"]
    assert a["success"]["interval"] == pytest.approx([0.2516, 0.7484], abs=1e-4)  # 4.303 * 0.1 / sqrt(3)
    assert b["success"] == {"mean": 1, "interval": None, "seeds": 1}
    assert (a["success_at"]["mean"], b["success_at"]["mean"]) == (0.5, 0.4)  # at 300, where a ends
    assert [point["at"] for point in b["curves"]["teacher_steps"][::40]] == [200, 600]
    assert (a["success_last"]["mean"], a["watched_steps"]["mean"]) == (0.35, 7)
    assert (a["steps_to_reach"], b["steps_to_reach"]["mean"]) == (
        {"mean": None, "interval": None, "seeds": 2},
        400,
    )
    a, b = setfleet.compare(tmp_path, at_teacher_steps=500)["rows"]
    assert (a["success_at"]["mean"], b["success_at"]["mean"]) == (None, 0.8)


def test_a_fine_tuned_run_owes_the_effort_of_the_run_before_it(tmp_path):
    store(tmp_path, ("a", {}, [finished(0, 0, 0)]), ("b", {}, [finished(0, 0, 1, step=10)], "a"))
    assert [row["teacher_steps"]["mean"] for row in setfleet.compare(tmp_path)["rows"]] == [300, 330]


def test_a_line_that_starts_later_leaves_the_others_their_comparison(tmp_path):
    store(tmp_path, ("a", {}, [finished(0, 0, 0.5)]), ("b", {}, [finished(0, 0, 1)], "a"))
    a, b = setfleet.compare(tmp_path)["rows"]
    assert (a["success_at"]["mean"], b["success_at"]["mean"]) == (0.5, None)
    assert [row["curves"]["teacher_steps"][-1]["at"] for row in (a, b)] == [300, 600]


def test_effort_to_a_target_has_an_interval_and_says_how_many_got_there(tmp_path):
    causes = {10: "stop_at_success", 20: "stop_at_success", 300: "max_teacher_steps"}
    runs = [finished(0, 0, 1, step=step).model_copy(update={"cause": c}) for step, c in causes.items()]
    store(tmp_path, ("a", {}, runs))
    printed = CliRunner().invoke(compare, [str(tmp_path)]).stdout
    assert ("2 of 3 runs" in printed, "330 (0 to 1,557)" in printed) == (True, True)


def test_a_line_that_lacks_a_task_gets_no_mean(tmp_path):
    pairs = [*product("a", ["can", "lift", "square"]), *product("b", ["can", "lift"])]
    store(tmp_path, *((line, {"task": task}, [finished(0, 0, 1)]) for line, task in pairs))
    assert [row["line"] for row in setfleet.compare(tmp_path)["rows"] if row["task"] is None] == ["a"]


def test_the_mean_over_tasks_takes_only_seeds_that_finished_them_all(tmp_path):
    can = [finished(0, 0, 1), finished(0, 0, 0.8), finished(0, 0, 0)]
    lift = [finished(0, 0, 0.6), finished(0, 0, 0.4), None]
    store(tmp_path, ("a", {"task": "can"}, can), ("a", {"task": "lift"}, lift))
    mean = setfleet.compare(tmp_path)["rows"][-1]
    assert (mean["task"], mean["finished"], mean["seeds"], mean["success"]["mean"]) == (None, 2, 3, 0.7)


def test_failures_stay_visible_and_text_stays_text(tmp_path):
    name, cause = "=cmd|<b>[red]", "<script>alert(1)</script>\x1b[2J"
    outcomes = [finished(0, 0, 1), Outcome(state="failed", cause=cause), Outcome(state="running"), None]
    store(tmp_path, (name, {"x": -1}, outcomes))
    printed = CliRunner().invoke(compare, [str(tmp_path)], color=True).stdout
    assert "\x1b" not in printed
    assert printed.splitlines()[2].startswith(name)
    for expected in ("1 of 4", "1.00 (one seed)", "seed 1: failed: <script>", "was killed", "not started"):
        assert expected in printed
    result = json.loads(CliRunner().invoke(compare, [str(tmp_path), "--json"]).stdout)
    assert result["rows"][0]["line"] == name
    [row] = csv.DictReader((tmp_path / "comparison.csv").read_text().splitlines())
    assert (row["line"], row["x"], row["problems"][:2]) == (f"'{name}", "-1", "'=")
    page = (tmp_path / "comparison.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    assert "<b>" not in page


@pytest.mark.parametrize("options", [{"reach": 90}, {"last": 4}, {"at_teacher_steps": 0}])
def test_options_out_of_range_are_refused(tmp_path, options):
    store(tmp_path, ("a", {}, [None]))
    assert setfleet.compare(tmp_path)["rows"][0]["success"]["mean"] is None
    with pytest.raises(setfleet.InputError, match=next(iter(options)).replace("_", "-")):
        setfleet.compare(tmp_path, **options)
