import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import setfleet
from setfleet.actors.branching import Brancher
from setfleet.cli.main import setfleet as command
from setfleet.core.records import Mode, Plan
from setfleet.policy.planner import Planner
from setfleet.replay.ended import EndedEpisodes
from setfleet.system.runs import read_bundle
from setfleet.tasks.catalogue import find_task
from tests.fakes import QUICK, REACH, TINY, make_learner, same_weights

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """It learned `reach`, and so fails wherever this task has a trap."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(ROOT)
        learned, trapped = (tmp_path_factory.mktemp("runs") / name for name in ("learned", "trapped"))
        setfleet.train(REACH, out=learned, lockstep=True, max_updates=500, help={"train_every": 1})
        setfleet.train("tests.toys:trapped", out=trapped, lockstep=True, init=learned, max_updates=0)
    return learned, trapped


def tap(*words):
    result = CliRunner().invoke(command, ["tap", *map(str, words)], catch_exceptions=False)
    return json.loads(result.stdout) if "--json" in words else result.stdout


def test_the_bundle_carries_a_scorer_that_prefers_the_teachers_chunks_and_a_threshold_of_its_own(trained):
    policy = setfleet.load_policy(trained[0])
    assert (policy.calibration.source, policy.calibration.updates) == ("rollouts", 500)
    setfleet.generate_data(REACH, demonstrations := trained[0].parent / "unseen", episodes=20)
    ended = EndedEpisodes(policy.settings, 20)
    for segment in (segments := list(setfleet.read_log(demonstrations))):
        ended.add(segment)
    seen = np.array([episode.observations[0] for episode in ended.latest()])
    chunks = np.array(
        [s.steps["sent"][np.arange(policy.settings.horizon).clip(0, len(s.steps) - 1)] for s in segments]
    )
    assert np.mean(policy.score_batch(seen, chunks) > policy.score_batch(seen, chunks[::-1])) >= 0.9
    so_far = [{"point": [0, 0], "goal": [0.5, 0.5]}]
    planned = policy.plan(so_far, seed=0)
    assert policy.score(so_far, planned) > policy.score(so_far, -planned)
    with pytest.raises(setfleet.InputError, match="shape"):
        policy.score(so_far, planned[:3])


def test_detect_foretells_failures_sooner_than_a_timer(trained, tmp_path):
    result = tap("detect", trained[1], "--episodes", 100, "--plot", tmp_path / "roc.html", "--json")
    assert 20 <= result["failures"] <= 60
    assert result["auroc"] > 0.8
    assert result["detected"] > 0.9 > 0.2 > result["false_alarms"]
    assert result["alarm_step"] < result["detectors"]["timer"]["alarm_step"]
    assert "denoising_loss" in (tmp_path / "roc.html").read_text()
    with pytest.raises(setfleet.InputError, match="all 3 episodes succeeded"):
        setfleet.detect(trained[0], episodes=3, calibration_episodes=5)


def test_calibrating_changes_the_threshold_and_not_the_weights(trained, tmp_path):
    run, thresholds = shutil.copytree(trained[0], tmp_path / "run"), []
    for rate in (0.05, 0.5):
        assert f"{rate:.1%}" in tap("calibrate", run, "--episodes", 25, "--false-alarms", rate)
        thresholds.append(read_bundle(run).calibration.scale.threshold)
    assert thresholds[0] > thresholds[1]
    assert same_weights(read_bundle(run).weights, read_bundle(trained[0]).weights)


def test_reranking_takes_the_best_scored_of_the_chunks_that_the_control_draws(trained):
    bundle = read_bundle(trained[0])
    several = replace(bundle, settings=bundle.settings.model_copy(update={"candidates": 4}))
    history = Planner(bundle).new_history()
    history.push({"point": [0.1, 0.2], "goal": [-0.3, 0.4]})
    single, control, ranked = (
        np.array([plan.assessment.margin for plan in planner.plan_batch([history] * 20, range(20), [0] * 20)])
        for planner in (Planner(bundle), Planner(several, ranks=False), Planner(several))
    )
    assert control == pytest.approx(single, abs=1e-3)
    assert (ranked >= control).all()
    assert (ranked > control).mean() > 0.5
    result = tap("rerank", trained[1], "--episodes", 20, "--json")
    difference = result["reranked"]["success"] - result["control"]["success"]
    assert result["gain"]["mean"] == pytest.approx(difference) == (result["wins"] - result["losses"]) / 20


@pytest.mark.parametrize("task", ["lift", "pusht"])
def test_a_restored_branch_repeats_the_original_exactly(task):
    """In the middle of a grasp or a push, where contacts have a history."""
    robot, spec = find_task(task).make_robot(), find_task(task).make_spec()
    brancher = Brancher(robot, Planner(make_learner(TINY, spec=spec).export()), 2, occluded=False)
    brancher.begin(seed=3)

    def follow_the_expert(steps):
        for _ in range(steps):
            brancher.step(robot.expert_action())
        return b"".join(np.asarray(values).tobytes() for values in robot.observation.values()), robot.reward()

    before = follow_the_expert(19 if task == "lift" else 60)
    saved, original = brancher.save(), follow_the_expert(10)
    assert original[1] != before[1]
    for _ in range(5):
        brancher.step(spec.action.centre)
    brancher.restore(saved)
    assert follow_the_expert(10) == (original[0], pytest.approx(original[1], abs=1e-12))


def test_a_reward_that_rounds_differently_each_time_does_not_stop_branching():
    robot, spec = find_task("pusht").make_robot(), find_task("pusht").make_spec()
    robot.reward = lambda errors=iter(range(10**6)): 0.5 + 1e-16 * next(errors)  # noqa: B008
    brancher = Brancher(robot, Planner(make_learner(TINY, spec=spec).export()), 2, occluded=False)
    assert len(list(brancher.decisions(seed=0, most=2))) == 2


class Nudged:
    """A planner whose candidates go the right way, and differ by `spread`."""

    def __init__(self, bundle, spread):
        planner, self.spread = Planner(bundle), spread
        self.spec, self.settings, self.new_history = planner.spec, planner.settings, planner.new_history

    def plan_batch(self, histories, seeds, steps):
        ahead = np.sign(histories[0].rows["goal"][-1] - histories[0].rows["point"][-1]) * 0.001
        nudges = [self.spread * np.random.default_rng(seed).normal(size=2) for seed in seeds]
        return [
            Plan(steps[0], np.tile(ahead + (nudge if len(seeds) > 1 else 0), (4, 1)), 0) for nudge in nudges
        ]


@pytest.mark.parametrize(("spread", "too_alike"), [(0.0, True), (0.02, False)])
def test_headroom_says_when_candidates_are_too_alike_to_rank(trained, monkeypatch, spread, too_alike):
    monkeypatch.setattr("setfleet.policy.planner.Planner", lambda bundle: Nudged(bundle, spread))
    result = tap("headroom", trained[1], "--episodes", 12, "--candidates", 4, "--json")["clean"]
    assert result["too_alike"] is too_alike
    assert result["identical"]["mean"] == 0
    assert (result["headroom"]["mean"] == 0) is too_alike
    with pytest.raises(setfleet.InputError, match="every branch gets the same reward"):
        setfleet.headroom(trained[0], episodes=2, candidates=2, seed=1)


def test_shared_operators_teach_only_the_robots_that_they_attend(tmp_path):
    summary = setfleet.train(
        REACH, out=tmp_path / "run", lockstep=True, robots=6, operators=1, max_operator_steps=200, **QUICK
    )
    steps = np.concatenate([segment.steps for segment in setfleet.read_log(tmp_path / "run")])
    attended = np.count_nonzero((steps["mode"] == Mode.TAKEOVER) | np.isfinite(steps["tolerance"]))
    spent = summary["operators"]["operator_steps"]
    assert summary["state"] == "max_operator_steps"
    assert (
        0
        < attended
        == summary["teacher_steps"] + summary["watched_steps"]
        < spent
        <= summary["env_steps"] / 6
    )
    assert summary["operators"]["return_on_effort"] == pytest.approx(
        summary["successful_episodes"] / 6 / (1 + spent / 100), abs=1e-4
    )
    assert 6 <= summary["operators"]["requests"] > summary["operators"]["unanswered"]
    assert "went unanswered" in (tmp_path / "run/report.html").read_text()
    resumed = setfleet.train(out=tmp_path / "run", resume=True, max_operator_steps=220)
    assert 220 <= resumed["operators"]["operator_steps"] < 230


def test_the_scorer_changes_nothing_in_the_policy_and_can_be_added_to_an_old_one(tmp_path):
    for scorer in (True, False):
        settings = QUICK | {"policy": QUICK["policy"] | {"scorer": scorer}}
        setfleet.train(REACH, out=tmp_path / str(scorer), lockstep=True, max_updates=40, **settings)
    with_one, without = (read_bundle(tmp_path / name).weights for name in ("True", "False"))
    assert same_weights(without, {name: array for name, array in with_one.items() if "scorer" not in name})
    with pytest.raises(setfleet.InputError, match="has no scorer"):
        setfleet.detect(tmp_path / "False")
    setfleet.train(REACH, out=tmp_path / "new", lockstep=True, max_updates=4, init=tmp_path / "False")
    assert read_bundle(tmp_path / "new").weights.keys() == with_one.keys()
