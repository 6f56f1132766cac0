import re

import pytest

import setfleet
from setfleet.system.studies.folder import Place
from setfleet.system.studies.study import read_study, variants


def expand(tmp_path, text, encoding="utf-8"):
    (tmp_path / "s.toml").write_bytes(text.encode(encoding))
    return variants(read_study(tmp_path / "s.toml"))


@pytest.mark.parametrize(
    "grid",
    [
        '[grid]\n"sets.radius_ratio" = [0.1, 0.6]',
        "[grid]\r\nsets.radius_ratio = [0.1, 0.6,]  # Windows\r\n",
        "[grid.sets]\nradius_ratio = [0.1, 0.6]",
        "[grid]\nsets = [{radius_ratio = 0.1}, {radius_ratio = 0.6}]",
    ],
)
def test_every_spelling_of_a_grid_gives_the_same_settings(tmp_path, grid):
    found = expand(tmp_path, f"[settings]\nsets.capacity = 9\n{grid}", "utf-8-sig")
    assert [v.settings for v in found] == [{"sets": {"capacity": 9, "radius_ratio": r}} for r in (0.1, 0.6)]


def test_lines_replace_data_index_into_it_and_fix_keys_of_the_grid(tmp_path):
    found = expand(
        tmp_path,
        """
        settings.data = [{path = "good"}, {path = "poor"}]
        grid.method = ["sdp", "dp"]
        lines.tuned = {after = "mixed", method = "dp", data = [{path = "new"}]}
        lines.mixed = {method = "sdp", grid."data.1.t_min" = [5]}
        lines.plain = {}
        """,
    )
    mixed, tuned, plain, _ = found
    assert [v.place.label for v in found] == [
        "mixed data.1.t_min=5",
        "tuned",
        "plain method=sdp",
        "plain method=dp",
    ]
    assert mixed.settings["data"] == [{"path": "good"}, {"path": "poor", "t_min": 5}]
    assert plain.settings["data"] == [{"path": "good"}, {"path": "poor"}]
    assert (tuned.settings["data"], tuned.after) == ([{"path": "new"}], mixed.place)


def test_a_grid_of_tables_cannot_override_a_line_unnoticed(tmp_path):
    with pytest.raises(setfleet.InputError, match=r"lines\.clean sets teacher\.noise"):
        expand(tmp_path, "grid.teacher = [{noise = 0}, {noise = 1}]\nlines.clean.teacher.noise = 0")


def test_after_pairs_equal_grid_points(tmp_path):
    found = expand(tmp_path, 'grid.robots = [1, 2]\n[lines.a]\n[lines.b]\nafter = "a"')
    assert [v.after and v.after.label for v in found] == [None, None, "a robots=1", "a robots=2"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"eval_episode": 3}, "did you mean 'eval_episodes'"),
        ({"task": "can"}, "put it under [settings]"),
        ({"seeds": [1, 1]}, "twice"),
        ({"seeds": 3}, "seeds cannot be 3"),
        ({"settings": {"seed": 1}}, "seeds = [0, 1, 2]"),
        ({"settings": {"points": 2}}, "top of the file"),
        ({"settings": {"port": 0}}, "port cannot be set"),
        ({"grid": {"sets.radius_ration": [0.1]}}, "did you mean 'sets.radius_ratio'"),
        ({"grid": {"sets.radius_ratio": [0.1, 7]}}, "radius_ratio cannot be 7"),
        ({"grid": {"sets.radius_ratio": [1, 1.0]}}, "twice"),
        ({"grid": {"method": "dp"}}, "needs a list"),
        ({"grid": {"task": ["cann"]}}, "did you mean 'can'"),
        ({"grid": {"policy.widths.1": [8]}}, "a list of 1"),
        ({"grid": {"data.0.t_min": [8]}}, "no list is given for data"),
        ({"grid": {"robots": [*range(1, 51)], "sets.capacity": [*range(1, 51)]}}, "2,500 runs"),
        ({"lines": {"first": {}, "b": {"aftr": "first"}}}, "did you mean 'after'"),
        ({"lines": {"first": {}, "b": {"after": "frist"}}}, "did you mean 'first'"),
        ({"lines": {"a": {"after": "b"}, "b": {"after": "a"}}}, "circle"),
        ({"lines": {"a": {"grid": {"robots": [1, 2]}}, "b": {"after": "a"}}}, "2 grid points of a fit"),
        ({"lines": {"a": {}, "b": {"after": "a", "policy": {"horizon": 4}}}}, "but a has 8"),
    ],
)
def test_a_mistake_is_named_before_anything_starts(tmp_path, study_file, without_ray, changes, message):
    with pytest.raises(setfleet.InputError, match=re.escape(message)):
        setfleet.sweep(study_file(**changes), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_folder_names_are_safe_and_distinct_even_where_case_is_ignored():
    texts = ["../up", "..", "", "a b", "a_b", "A_B", "a,k=1", "-rf", "模型", "x" * 300, "x" * 301]
    names = [Place(line=text, point={}).run_name(0) for text in texts]
    names.append(Place(line="a", point={"k": 1}).run_name(0))
    assert len({name.lower() for name in names}) == len(names)
    assert all(re.fullmatch(r"\w[\w.,=+-]{0,120}/seed-0", name, re.ASCII) for name in names)
    assert names[-1] == "a,k=1/seed-0"
