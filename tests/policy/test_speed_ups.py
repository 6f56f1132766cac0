"""Every faster way to run the policy gives what the plain way gives."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.reference import Reference
from benchmarks.workloads import can, history_of, make_learner, random_windows
from setfleet.core.seeds import Stream, derive_seed
from setfleet.policy import hardware
from setfleet.policy.convolution import ChunkConvolution
from setfleet.policy.diffusion import DiffusionPolicy
from setfleet.policy.graphs import Graphed
from setfleet.policy.planner import Planner
from setfleet.settings import Compute, PolicySettings
from tests.fakes import batches_after

SMALL_PAPER = {"widths": [16, 32, 64], "inference_steps": 16}


def plans(planner, windows):
    histories = [history_of(planner, window) for window in windows]
    made = planner.plan_batch(histories, list(range(len(windows))), [0] * len(windows))
    return planner.spec.action.normalise(np.array([plan.actions for plan in made]))


def plain_plans(bundle, config, windows):
    noise = [np.random.default_rng([n, 0]).standard_normal((16, 10), np.float32) for n in range(len(windows))]
    chunks = Reference(bundle, config.learner).sample(windows["observation"], torch.tensor(np.array(noise)))
    return chunks.numpy()[:, config.policy.past_actions :]


@given(st.integers(1, 33), st.sampled_from([1, 3, 5]), st.sampled_from([2, 64]))
def test_a_chunk_convolution_is_torchs_convolution(length, taps, rows):
    torch.manual_seed(length)
    layer, signal = ChunkConvolution(6, 4, taps), torch.randn(rows, length, 6, requires_grad=True)
    expected = torch.nn.functional.conv1d(signal.mT, layer.weight, layer.bias, padding=taps // 2).mT
    results = [
        (y, *torch.autograd.grad(y.sin().sum(), (signal, layer.weight))) for y in (layer(signal), expected)
    ]
    torch.testing.assert_close(*results, atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize("radius_ratio", [0.0, 0.1, 1.0])  # all, some or no copies share a prediction
def test_the_papers_update_is_the_plain_one(radius_ratio):
    config, spec = can(
        "paper", policy=SMALL_PAPER, sets={"radius_ratio": radius_ratio}, learner={"warmup_updates": 0}
    )
    learner, windows = make_learner(config, spec, Compute(precision="fp32")), random_windows(config, spec, 8)
    reference = Reference(learner.export(), config.learner)
    for update in range(3):
        expected = reference.update(windows, derive_seed(Stream.UPDATE, config.seed, update))
        assert learner.train(batches_after(learner, [windows])).loss == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("preset", "policy"), [("fast", {}), ("paper", SMALL_PAPER | {"prediction": "sample"})]
)
@pytest.mark.parametrize("robots", [1, 64])
def test_plans_are_the_plain_ones_also_after_new_weights(preset, policy, robots):
    config, spec = can(preset, policy=policy)
    bundles = [make_learner(config.model_copy(update={"seed": seed}), spec).export() for seed in (0, 1)]
    planner, windows = Planner(bundles[0], Compute(precision="fp32")), random_windows(config, spec, robots)
    for bundle in (*bundles, bundles[0]):
        planner.swap(bundle)
        np.testing.assert_allclose(plans(planner, windows), plain_plans(bundle, config, windows), atol=2e-4)


@pytest.mark.parametrize(
    ("preset", "network", "bound"),
    [
        ("fast", {}, 0.005),
        ("fast", {"network": "unet", "widths": [16, 32]}, 0.005),
        ("paper", {"widths": [16, 32], "encoder": "small"}, 0.025),  # predicting noise magnifies errors
    ],
)
def test_bf16_stays_close_to_fp32(preset, network, bound):
    config, spec = can(preset, obs="image", policy=network)
    windows = random_windows(config, spec, 4)
    exact, rough = (make_learner(config, spec, Compute(precision=name)) for name in ("fp32", "bf16"))
    losses = [learner.train(batches_after(learner, [windows] * 3)).loss for learner in (exact, rough)]
    assert 0 < abs(losses[1] / losses[0] - 1) < 0.01
    first, second = (
        plans(Planner(exact.export(), Compute(precision=name)), windows) for name in ("fp32", "bf16")
    )
    assert 0 < np.abs(first - second).mean() < bound


@pytest.mark.parametrize(
    ("fast", "network", "chosen"), [(True, "unet", True), (False, "unet", False), (True, "mlp", False)]
)
def test_bf16_is_chosen_only_for_a_large_network_on_a_processor_that_has_it(
    monkeypatch, fast, network, chosen
):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: fast)
    assert hardware.choose_hardware(Compute(), PolicySettings(network=network)).bf16 is chosen


def test_graphs_serve_any_number_of_robots_from_few_recordings():
    recorded = []
    graphed = Graphed(lambda a, b: a * b.sum(dim=1, keepdim=True), lambda run: recorded.append(run) or run)
    for rows in (3, 1, 4, 64, 2, 33, 3):
        a, b = torch.randn(2, rows, 5)
        torch.testing.assert_close(graphed(a, b), a * b.sum(dim=1, keepdim=True))
    assert len(recorded) == 3


def test_planning_never_waits_for_its_device_as_a_cuda_graph_requires():
    """Tensors on `meta` have no values, so any look at one raises."""
    config, spec = can("paper", obs="image")
    with torch.device("meta"):
        policy = DiffusionPolicy(spec, config.policy, hardware.Hardware("meta"))
    condition = policy.condition(random_windows(config, spec, 2)["observation"])
    assert policy.sample(condition, torch.empty(2, 16, 10, device="meta")).shape == (2, 16, 10)
