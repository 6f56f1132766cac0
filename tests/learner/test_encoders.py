from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import setfleet
from setfleet.core.batches import Batch, Position
from setfleet.policy.encoders import resnet18
from setfleet.policy.imagenet import read_resnet18
from setfleet.system.runs import read_bundle
from tests.fakes import QUICK, SPEC, make_learner, make_windows, same_weights

SEEING = replace(SPEC, images={"camera": (24, 24)})


def part(weights, prefix):
    return {name: array for name, array in weights.items() if name.startswith(prefix)}


def batches(first, last, played=True):
    random = np.random.default_rng(0)
    windows, play = make_windows(8, spec=SEEING), np.zeros(8, SEEING.observation_dtype)
    play["camera"] = random.integers(256, size=(8, 1, 1, 3))
    return [Batch(windows, Position(n), [], play=play if played else None) for n in range(first, last + 1)]


def test_free_play_trains_the_encoder_to_keep_what_it_sees_and_resumes_exactly():
    def error(learner):
        observed = learner._upload(batches(1, 1)[0]).play
        return learner._decoders(learner._live.encode(*observed).features, observed).item()

    whole, first, second = (make_learner(spec=SEEING, autoencoder=1.0) for _ in range(3))
    before = error(whole)
    whole.train(batches(1, 60))
    first.train(batches(1, 30))
    second.restore(first.save())
    second.train(batches(31, 60))
    assert error(whole) < 0.7 * before
    assert same_weights(whole.export().weights, second.export().weights)
    (without := make_learner(spec=SEEING)).train(batches(1, 60, played=False))
    assert not same_weights(*(part(one.export().weights, "encoders") for one in (whole, without)))


def test_an_encoder_from_another_run_can_stay_frozen(tmp_path):
    settings = {**QUICK, "lockstep": True, "max_updates": 10}
    setfleet.train("tests.toys:pixels", out=tmp_path / "a", **settings)
    frozen = {"encoder_weights": tmp_path / "a", "freeze_encoder": True}
    setfleet.train("tests.toys:pixels", out=tmp_path / "b", seed=1, learner=frozen, **settings)
    donor, heir = (read_bundle(tmp_path / name).weights for name in "ab")
    assert part(donor, "encoders")
    assert same_weights(part(donor, "encoders"), part(heir, "encoders"))
    assert not same_weights(donor, heir)
    with pytest.raises(setfleet.InputError, match="would stay or start random"):
        setfleet.train("tests.toys:pixels", out=tmp_path / "c", learner={"freeze_encoder": True}, **settings)


class Block(nn.Module):
    def __init__(self, narrow, wide):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(narrow, wide, 3, wide // narrow, 1, bias=False), nn.BatchNorm2d(wide)
        self.conv2, self.bn2 = nn.Conv2d(wide, wide, 3, 1, 1, bias=False), nn.BatchNorm2d(wide)
        shrink = [nn.Conv2d(narrow, wide, 1, 2, bias=False), nn.BatchNorm2d(wide)] if wide > narrow else []
        self.downsample = nn.Sequential(*shrink)

    def forward(self, maps):
        return (self.bn2(self.conv2(self.bn1(self.conv1(maps)).relu())) + self.downsample(maps)).relu()


@torch.no_grad()
def test_imagenet_weights_give_the_features_that_they_gave_with_batch_norm(tmp_path):
    theirs = nn.Sequential()
    layers = {
        "conv1": nn.Conv2d(3, 64, 7, 2, 3, bias=False),
        "bn1": nn.BatchNorm2d(64),
        "relu": nn.ReLU(),
        "pool": nn.MaxPool2d(3, 2, 1),
    }
    for stage, (narrow, wide) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], start=1):
        layers[f"layer{stage}"] = nn.Sequential(Block(narrow, wide), Block(wide, wide))
    for name, layer in layers.items():
        theirs.add_module(name, layer)
    theirs(3 * torch.randn(2, 3, 40, 40))  # moves the running statistics
    safetensors.torch.save_file(theirs.state_dict(), tmp_path / "resnet.safetensors")
    trunk = resnet18(imagenet=True)[:-1]
    trunk.load_state_dict(
        {k: torch.tensor(v) for k, v in read_resnet18(tmp_path / "resnet.safetensors").items()}
    )
    pixels = torch.rand(1, 3, 40, 40)
    mean, spread = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[:, :, None, None]
    assert torch.allclose(trunk(2 * pixels - 1), theirs.eval()((pixels - mean) / spread), atol=1e-4)
