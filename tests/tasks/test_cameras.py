import gc
import os
from ctypes.util import find_library

import av
import numpy as np
import pytest
import torch

import setfleet
from setfleet.actors.film import BANNERS
from setfleet.core.records import Mode
from setfleet.policy.encoders import resnet18
from setfleet.settings import CameraSettings
from setfleet.system.configuration.config import merged
from setfleet.tasks.arms.lift import LIFT
from setfleet.tasks.options import TaskOptions
from setfleet.tasks.perturbations import perturb
from tests.fakes import QUICK
from tests.processes import setfleet as command

SEEING = TaskOptions(obs="image")
BRIEF = merged(QUICK, {"lockstep": True, "max_updates": 10, "max_steps": 24, "robots": 2})


def test_two_cameras_stay_distinct_and_lit_over_many_resets(renderer):
    robot = LIFT.make_robot(SEEING)
    for seed in range(50):
        robot.reset(seed)
        LIFT.make_robot(SEEING).reset(seed + 1)
        gc.collect(1)
        robot.hold()
        scene, wrist = robot.observation["scene_image"], robot.observation["wrist_image"]
        assert min(scene.std(), wrist.std()) > 20
        assert np.abs(scene.astype(int) - wrist).mean() > 20
        assert wrist[-3:].mean() < 80 < wrist[:3].mean()  # upright: the hand is at the bottom


def test_the_stock_simulator_gives_the_same_pictures(renderer):
    fast, stock = LIFT.make_robot(SEEING), LIFT.make_robot(TaskOptions(obs="image", stock=True))
    fast.reset(3)
    stock.reset(3)
    for key in ("scene_image", "wrist_image"):
        np.testing.assert_array_equal(fast.observation[key], stock.observation[key])


def test_egl_renders_too_and_writes_nothing_to_the_home_folder(tmp_path, require_programs):
    if not find_library("EGL_mesa"):
        require_programs("EGL (libegl-mesa0)")
    env = {name: value for name, value in os.environ.items() if name != "PYOPENGL_PLATFORM"}
    env |= {"MUJOCO_GL": "egl", "HOME": str(tmp_path)}
    result = command("check", "task", "lift", "--obs", "image", "--episodes", 1, env=env)
    assert (result.returncode, result.stderr, list(tmp_path.iterdir())) == (0, "", [])


def test_a_policy_with_cameras_sees_no_object_state_and_each_frame_is_logged_once(tmp_path, renderer):
    summary = setfleet.train("lift", out=tmp_path, obs="image", **BRIEF)
    spec = setfleet.load_policy(tmp_path).spec
    assert list(spec.observations) == ["hand_position", "hand_rotation", "finger_opening"]
    frames = summary["env_steps"] * 2 * 84 * 84 * 3
    assert frames < (tmp_path / "episodes.log").stat().st_size < 1.02 * frames


def test_the_papers_image_policy_trains_through_the_same_classes(tmp_path):
    small = {"policy": {"widths": [8, 16], "inference_steps": 8}, "learner": {"targets_per_window": 2}}
    pace = {"pacing": {"batch_size": 2, "min_windows": 2}, "evaluation": {"final_episodes": 0}}
    summary = setfleet.train(
        "pusht", out=tmp_path, preset="paper", obs="image", lockstep=True, max_updates=2, **small, **pace
    )
    assert np.isfinite(summary["loss"])
    assert setfleet.load_policy(tmp_path).settings.encoder == "resnet18"


def test_the_resnet_has_the_published_size_and_no_batch_norm():
    *trunk, _ = encoder = resnet18(imagenet=False)
    assert sum(p.numel() for layer in trunk for p in layer.parameters()) == 11_176_512
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in encoder.modules())


def test_a_users_task_with_only_a_camera_resumes_exactly_with_perturbations(tmp_path):
    settings = merged(BRIEF, {"camera": {"noise": 0.1, "occlusion": 0.5}})
    setfleet.train("tests.toys:pixels", out=tmp_path / "whole", **{**settings, "max_updates": 30})
    setfleet.train("tests.toys:pixels", out=tmp_path / "parts", **settings)
    setfleet.train(out=tmp_path / "parts", resume=True, max_updates=30)
    picture = next(iter(setfleet.read_log(tmp_path / "whole"))).steps["observation"]["state"][0]
    assert np.count_nonzero(picture) > 100
    plans = [setfleet.load_policy(tmp_path / run).plan([{"state": picture}], 0) for run in ("whole", "parts")]
    np.testing.assert_array_equal(*plans)
    with pytest.raises(setfleet.InputError, match="not uint8"):
        setfleet.load_policy(tmp_path / "whole").plan([{"state": picture / 255}])


def test_each_perturbation_has_its_stated_size():
    grey, random = np.full((80, 80, 3), 128, np.uint8), np.random.default_rng(0)
    assert perturb(grey, CameraSettings(noise=0.1), random).std() == pytest.approx(25.5, rel=0.03)
    assert (perturb(grey, CameraSettings(occlusion=1), random) == 0).sum() == 20 * 20 * 3
    edge = np.concatenate([0 * grey, grey])
    assert perturb(edge, CameraSettings(blur=2), random)[78, 0, 0] == round(128 * 0.2243)
    np.testing.assert_array_equal(perturb(edge, CameraSettings(), random), edge)


@pytest.mark.parametrize(("task", "taught"), [("pusht", False), ("lift", True)])
def test_a_film_marks_who_is_driving(tmp_path, request, task, taught):
    if task == "lift":
        request.getfixturevalue("renderer")
    setfleet.train(task, out=tmp_path / "run", **{**BRIEF, "max_steps": 6, "max_updates": 0})
    setfleet.evaluate(tmp_path / "run", episodes=2, video=tmp_path / "film.mp4", video_teacher=taught)
    with av.open(tmp_path / "film.mp4") as film:
        frames = [frame.to_ndarray(format="rgb24") for frame in film.decode(video=0)]
    assert len(frames) == 2 * (6 + 10)
    np.testing.assert_allclose(
        frames[0][4, 150], BANNERS[Mode.TAKEOVER if taught else Mode.AUTONOMOUS][1], atol=12
    )
    assert frames[0][40:].std() > 10
