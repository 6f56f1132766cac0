"""The targets and losses of set supervision."""

from functools import partial

import numpy as np
import pytest
import torch

from setfleet.learner.losses import dp_loss, dpo_loss, sdp_loss
from setfleet.learner.targets import DesiredSets, project, snap
from setfleet.policy.diffusion import DiffusionPolicy
from setfleet.policy.planner import Planner
from setfleet.policy.schedule import make_scheduler
from setfleet.policy.weights import load_weights
from setfleet.settings import PolicySettings
from setfleet.system.configuration.config import resolve
from setfleet.tasks.arms.can import CAN
from tests.fakes import SPEC, TINY, batches_after, make_learner, make_windows, same_weights

PAPER = resolve({"task": "can", "preset": "paper", "policy": {"widths": [8, 16]}}).policy


@pytest.fixture(params=["projection", "snap"])
def recipe(request):
    """A policy and its target sampler."""
    settings = TINY if request.param == "projection" else PAPER
    policy = DiffusionPolicy(SPEC, settings)
    load_weights(policy, make_learner(settings).export().weights)
    if request.param == "projection":
        return policy, lambda condition, sets, generator: project(policy, condition, sets, 30, generator)
    return policy, lambda c, sets, generator: snap(policy, c, sets, 16, generator, make_scheduler(settings))


def inputs(policy, radius):
    windows = make_windows(200, policy.settings, radius)
    sets = DesiredSets(policy.tensor(windows["centre"]), policy.tensor(windows["radius"])[..., None])
    return policy.condition(windows["observation"]), sets, torch.Generator().manual_seed(0)


def test_every_target_lies_inside_its_set(recipe):
    policy, draw = recipe
    radii = np.random.default_rng(0).choice([0, 0.01, 0.1, 1, np.inf], (200, policy.settings.horizon))
    condition, sets, generator = inputs(policy, radii)
    targets = draw(condition, sets, generator)
    assert (sets.distance(targets.chunks) <= sets.radius + 1e-6).all()
    assert targets.chunks.abs().max() <= 1
    assert (sets.distance(targets.chunks) > 0)[sets.radius >= 1].float().mean() > 0.9  # not just the centre


def test_radius_zero_gives_exactly_the_dp_loss(recipe):
    policy, draw = recipe
    sdp, dp = (partial(loss, draw_targets=draw) for loss in (sdp_loss, dp_loss))
    assert sdp(policy, *inputs(policy, 0)).value == dp(policy, *inputs(policy, 0)).value
    assert sdp(policy, *inputs(policy, 0.3)).value != dp(policy, *inputs(policy, 0.3)).value


def test_radius_zero_gives_exactly_the_dp_weights():
    weights = []
    for method in ("sdp", "dp"):
        learner = make_learner(method=method)
        weights.append(learner.train(batches_after(learner, [make_windows(8, radius=0)] * 5)).bundle.weights)
    assert same_weights(*weights)


def test_dpo_adds_a_small_push_away_from_the_rejected_chunk(recipe):
    policy, draw = recipe
    condition, sets, _ = inputs(policy, 0.1)

    def loss(function, rejected):
        given = sets._replace(rejected=rejected)
        return function(policy, condition, given, torch.Generator().manual_seed(0), draw).value.item()

    plain, undecided = loss(dp_loss, None), loss(dpo_loss, sets.centre)
    assert undecided - plain == pytest.approx(0.01 * np.log(2) * SPEC.action.size, rel=0.1)
    if policy.settings.prediction == "sample":  # a chunk that the policy is far from needs no more pushing
        assert loss(dpo_loss, sets.centre + 9) == pytest.approx(plain, abs=1e-5)


def test_the_papers_sampler_adds_noise_of_the_policys_own_scale():
    def spread(scale):
        settings = TINY.model_copy(update={"offset_scale": scale})
        policy, seen = DiffusionPolicy(SPEC, settings), []
        load_weights(policy, make_learner(settings).export().weights)
        policy.register_forward_hook(lambda module, args, output: seen.append(args[0]) or 0 * output)
        condition, sets, generator = inputs(policy, np.inf)
        snap(
            policy, condition, sets._replace(centre=0 * sets.centre), 30, generator, make_scheduler(settings)
        )
        return seen[1].std().item()

    assert spread(0.2) == pytest.approx(0.2 * spread(1.0), rel=0.01)


def test_the_papers_sampler_calls_the_network_at_times_12_6_and_0():
    policy, times = DiffusionPolicy(SPEC, PAPER), []
    load_weights(policy, make_learner(PAPER).export().weights)
    policy.register_forward_pre_hook(lambda module, args: times.append(args[1][0].item()))
    condition, sets, generator = inputs(policy, 0.1)
    snap(policy, condition, sets, 16, generator, make_scheduler(PAPER))
    assert times == [12, 6, 0]


def test_the_default_policy_goes_left_or_right_and_almost_never_between():
    settings, spec = PolicySettings(), CAN.make_spec()
    learner, windows = make_learner(settings, spec=spec), make_windows(128, settings, 0.1 * 0.6, spec=spec)
    state = {key: box.centre for key, box in spec.observations.items()}
    for key, values in state.items():
        windows["observation"][key] = values
    windows["centre"] = 0
    windows["centre"][:, :, 1] = np.resize([-0.3, 0.3], 128)[:, None]
    planner = Planner(learner.train(batches_after(learner, [windows] * 1200)).bundle)
    chunks = np.array([planner.plan([state], seed) for seed in range(400)])
    sideways = spec.action.normalise(chunks)[:, :, 1].mean(axis=1)
    assert (sideways < -0.15).mean() > 0.3
    assert (sideways > 0.15).mean() > 0.3
    assert (abs(sideways) < 0.15).mean() < 0.05
