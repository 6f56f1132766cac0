"""Finds the weights that `learner.encoder_weights` names."""

from pathlib import Path

from setfleet.core.arrays import Array
from setfleet.core.errors import InputError
from setfleet.core.spec import TaskSpec
from setfleet.policy.imagenet import read_resnet18
from setfleet.policy.tensor_file import kind_of
from setfleet.system.configuration.config import RunConfig
from setfleet.system.runs import read_bundle

_PREFIX = "encoders."


def encoder_weights(config: RunConfig, spec: TaskSpec) -> dict[str, Array]:
    """By their names in the policy. Each camera gets the encoder of the camera with its name."""
    name, kind = config.learner.encoder_weights, config.policy.encoder
    if (name or config.learner.freeze_encoder) and not spec.images:
        raise InputError(
            "learner.encoder_weights and freeze_encoder need a task with images; add --obs image"
        )
    if not name:
        if not config.init and (config.learner.freeze_encoder or kind == "resnet18-imagenet"):
            raise InputError(
                "this encoder would stay or start random; give learner.encoder_weights or --init"
            )
        return {}
    path = Path(name).expanduser()
    if path.is_file() and not kind_of(path):
        weights = read_resnet18(path)
        if kind != "resnet18-imagenet":
            raise InputError(f'the weights in {name} need policy.encoder = "resnet18-imagenet"')
        return {
            f"{_PREFIX}{n}.{key}": array for n in range(len(spec.images)) for key, array in weights.items()
        }
    source = read_bundle(path)
    if source.settings.encoder != kind:
        raise InputError(f"policy.encoder is {kind!r}, but {name} has {source.settings.encoder!r}")
    if missing := spec.images.keys() - source.spec.images:
        raise InputError(f"{name} has no camera {missing.pop()!r}")
    renamed = {
        f"{_PREFIX}{list(source.spec.images).index(key)}.": f"{_PREFIX}{n}."
        for n, key in enumerate(spec.images)
    }
    return {
        ours + key.removeprefix(theirs): array
        for theirs, ours in renamed.items()
        for key, array in source.weights.items()
        if key.startswith(theirs)
    }
