import numpy as np
import pytest
import torch
from diffusers import DDIMScheduler

from benchmarks.workloads import history_of
from setfleet.policy.diffusion import DiffusionPolicy
from setfleet.policy.planner import Planner
from setfleet.policy.schedule import make_scheduler, scheduler_config
from setfleet.policy.weights import load_weights
from setfleet.settings import PolicySettings
from setfleet.system.configuration.config import resolve
from setfleet.tasks.arms.can import CAN
from tests.fakes import make_learner, make_windows

SPEC = CAN.make_spec()
PAPER = resolve({"task": "can", "preset": "paper", "policy": {"widths": [16, 32, 64]}}).policy


def random_policy(settings):
    policy = DiffusionPolicy(SPEC, settings)
    load_weights(policy, make_learner(settings, spec=SPEC).export().weights)
    return policy


@pytest.mark.parametrize(
    "settings",
    [PolicySettings(), PolicySettings(inference_steps=6), PolicySettings(spacing="leading"), PAPER],
)
def test_the_sampler_agrees_with_diffusers(settings):
    policy = random_policy(settings)
    condition = policy.condition(make_windows(5, settings, spec=SPEC)["observation"])
    noise = torch.randn(5, *policy.chunk_shape, generator=torch.Generator().manual_seed(0))
    scheduler, expected = DDIMScheduler(**scheduler_config(settings)), noise
    scheduler.set_timesteps(settings.inference_steps)
    with torch.no_grad():
        for time in scheduler.timesteps:
            expected = scheduler.step(policy(expected, time.expand(5), condition), time, expected).prev_sample
    torch.testing.assert_close(policy.sample(condition, noise).clone(), expected, atol=2e-4, rtol=0)


def test_the_paper_network_has_the_published_size():
    with torch.device("meta"):
        policy = DiffusionPolicy(SPEC, resolve({"task": "can", "preset": "paper"}).policy)
    assert 245e6 < sum(parameter.numel() for parameter in policy.parameters()) < 260e6


def test_the_past_position_is_not_executed():
    planner, windows = Planner(make_learner(PAPER, spec=SPEC).export()), make_windows(1, PAPER, spec=SPEC)
    noise = np.random.default_rng([7, 0]).standard_normal((1, 16, 10), np.float32)
    policy = random_policy(PAPER)
    chunk = policy.sample(policy.condition(windows["observation"]), torch.from_numpy(noise)).numpy()
    [plan] = planner.plan_batch([history_of(planner, windows[0])], [7], [0])
    np.testing.assert_allclose(plan.actions, SPEC.action.denormalise(chunk[0, 1:]), atol=1e-6)


def test_observations_far_outside_their_bounds_stay_bounded():
    windows = make_windows(1, PolicySettings(), spec=SPEC)
    windows["observation"]["object_position"] = 1e6
    assert random_policy(PolicySettings()).condition(windows["observation"]).features.abs().max() == 5


@pytest.mark.parametrize("spacing", ["leading", "trailing"])
def test_every_number_of_inference_steps_has_as_many_times(spacing):
    for steps in range(1, 101):
        settings = PolicySettings(inference_steps=steps, spacing=spacing)
        times = make_scheduler(settings).timesteps.tolist()
        assert len(times) == steps
        assert 0 <= times[-1] == pytest.approx(settings.last_sampling_time, abs=1)
