import json
import sys
import types
from dataclasses import replace

import gymnasium
import numpy as np
import pytest

import setfleet
from examples import reach
from setfleet.system import doctor
from tests import toys
from tests.fakes import REACH
from tests.processes import setfleet as command


class Unbounded(reach.Reach):
    def __init__(self):
        super().__init__()
        self.action_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))


class WrongShape(reach.Reach):
    def __init__(self):
        super().__init__()
        self.observation_space["goal"] = gymnasium.spaces.Box(-1, 1, (3,))


class TightBounds(reach.Reach):
    def __init__(self):
        super().__init__()
        self.observation_space["goal"] = gymnasium.spaces.Box(-0.01, 0.01, (2,))


class Unseeded(reach.Reach):
    def reset(self, *, seed=None, options=None):
        return super().reset()


class AlwaysTheSame(reach.Reach):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=0)


class Reusing(reach.Reach):
    def step(self, action):
        self.point += action
        return {"point": self.point, "goal": self.goal}, 0.0, False, False, {"is_success": False}


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"env": Unbounded}, "finite bounds"),
        ({"env": WrongShape}, "has shape (2,), not (3,)"),
        ({"env": TightBounds}, "far outside its bounds"),
        ({"env": Unseeded}, "two episodes from one seed differ"),
        ({"env": AlwaysTheSame}, "every seed gives the same episode"),
        ({"env": Reusing}, "'point' is reused"),
        ({"expert": lambda observation, env: [0, 0, 0]}, "not 2 finite numbers"),
        ({"expert": lambda observation, env: [1, -1]}, "far outside the action space"),
        ({"expert": lambda observation, env: [0, 0]}, "succeeded in none"),
        ({"success": lambda info: info["won"]}, "asks for 'won', but info has: observation, reward"),
        ({"expert": lambda observation, env: observation["state"]}, "'state' (in <lambda>, test_checks.py:"),
        ({"expert": lambda observation, env: env.np_random.integers(0)}, "(in <lambda>, test_checks.py:"),
        ({"keys": ["piont"]}, "did you mean 'point'?"),
        ({"anchors": {"point": 1}}, "but an action has 2"),
    ],
)
def test_check_task_names_the_one_thing_that_is_wrong(monkeypatch, changes, problem):
    monkeypatch.setitem(sys.modules, "mylab", types.SimpleNamespace(task=replace(reach.task(), **changes)))
    [found] = setfleet.check_task("mylab:task")["problems"]
    assert problem in found


def test_the_commands_on_the_example_from_its_own_folder():
    assert command("check", "task", "reach:task", cwd="examples").returncode == 0
    assert command("check", "task", "tests.toys:broken_expert").returncode == 1
    result = json.loads(command("check", "teacher", "reach:task", "--json", cwd="examples").stdout)
    assert (result["success"], result["episodes"], result["interval"]) == (1, 100, [0.963, 1])


def test_a_standard_environment_needs_no_wrapper(monkeypatch):
    task = setfleet.Task(
        env=lambda: gymnasium.make("MountainCarContinuous-v0"),
        expert=lambda observation, env: np.sign(observation[1:] + 1e-9),
        success=lambda info: info["terminated"] and info["reward"] > 0 and info["observation"][0] > 0.4,
        max_steps=200,
    )
    monkeypatch.setitem(sys.modules, "mylab", types.SimpleNamespace(task=task))
    assert setfleet.check_teacher("mylab:task", episodes=5)["success"] == 1


def test_your_own_teacher_rescues_a_random_policy():
    result = setfleet.check_teacher(REACH, episodes=10, teacher="examples.teacher:WrongWayTeacher")
    assert result["success"] > 0.8
    assert 0.5 < result["scores"]["teacher_steps"] / result["scores"]["steps"] < 1


@pytest.mark.parametrize(
    ("answer", "problem"), [(False, "or None"), ([1, 1], "far outside"), ([0], "not 2 finite numbers")]
)
def test_check_teacher_names_what_is_wrong_with_an_answer(monkeypatch, answer, problem):
    teacher = types.SimpleNamespace(correct=lambda observation, proposed: answer)
    monkeypatch.setitem(sys.modules, "mylab", types.SimpleNamespace(make=lambda robot, spec: teacher))
    with pytest.raises(setfleet.RunError, match=problem):
        setfleet.check_teacher(REACH, episodes=1, teacher="mylab:make")


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("examples/reach.py:task", "write reach:task, and run this in examples"),
        ("mylab.py:task", "write mylab:task$"),
        ("examples.teacher:WrongWayTeacher", "is a teacher; name its task"),
        (reach.task(), "given by name"),
    ],
)
def test_a_task_that_is_named_wrongly_gets_advice(name, advice):
    with pytest.raises(setfleet.InputError, match=advice):
        setfleet.check_task(name)


def test_the_doctor_names_a_missing_package_and_its_fix(tmp_path, monkeypatch):
    (tmp_path / "av.py").write_text("raise ModuleNotFoundError(\"No module named 'av'\")")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(
        doctor, "_PROBES", [probe for probe in doctor._PROBES if probe.name in ("Push-T", "video")]
    )
    result = setfleet.doctor()
    working, missing = result["checks"]
    assert (result["ok"], working["ok"], missing["ok"]) == (True, True, False)
    assert ("'av'" in missing["problem"], missing["fix"]) == (True, "pip install av pillow")


def test_an_expert_that_sometimes_gives_nan_costs_episodes_but_not_the_bounds(monkeypatch, caplog):
    task = toys.awkward()

    def expert(observation, env):
        return [np.nan] * 3 if observation[2] > 0.0004 else task.expert(observation, env)

    monkeypatch.setitem(sys.modules, "mylab", types.SimpleNamespace(task=replace(task, expert=expert)))
    assert 0.5 < setfleet.check_teacher("mylab:task")["success"] < 0.9
    assert "count as failed" in caplog.text


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"teacher": {"name": "builtins:object"}}, "cannot make teacher"),
        (
            {"teacher": {"name": "examples.teacher:WrongWayTeacher", "noise": 1}},
            "teacher.noise would have no effect",
        ),
        ({"teacher": {"name": "scriptd"}}, "did you mean 'scripted'"),
        ({"obs": "image"}, "no image observation"),
        ({"camera": {"blur": 1}}, "need a task with images"),
    ],
)
def test_a_mistake_in_an_extension_is_bad_input_and_leaves_the_folder_free(tmp_path, settings, message):
    with pytest.raises(setfleet.InputError, match=message):
        setfleet.train(REACH, out=tmp_path, lockstep=True, **settings)
    assert not list(tmp_path.glob("[!.]*"))
