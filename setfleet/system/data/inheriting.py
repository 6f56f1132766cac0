"""What a run keeps learning from when it starts from another, since a few corrections would erase it."""

from typing import Any

from setfleet.system.configuration.config import RunConfig
from setfleet.system.data.files import data_info
from setfleet.system.runs import read_config
from setfleet.system.storage.run_folder import RunFolder


def inherited_sources(config: RunConfig) -> list[dict[str, Any]]:
    """The trusted recordings of the `init` run. Together they weigh as much as the new corrections.

    Its own corrections are added only for people, since simulated teachers soon give new ones.
    """
    origin = RunFolder(config.init or "")
    if not config.init or not origin.config.is_file():
        return []
    earlier = read_config(origin)
    weights = {
        origin.source_log(number): source.weight
        for number, source in enumerate(earlier.data)
        if source.weight and not (source.is_restricted or source.play) and origin.source_log(number).exists()
    }
    all_trusted = all(source.teacher is None for source in earlier.data)
    if (
        config.port is not None
        and all_trusted
        and origin.log.exists()
        and data_info(origin.log)["corrected_steps"]
    ):
        weights[origin.log] = 1.0
    return [{"path": str(path), "weight": weight / sum(weights.values())} for path, weight in weights.items()]
