import pytest
import tomli_w

from setfleet.system.configuration.config import merged
from setfleet.system.processes.layout import settled
from setfleet.system.studies import sweeping
from tests.fakes import QUICK, REACH


class InlinePool:
    """Stands in for Ray: each run is over by the time that it has been submitted."""

    cores = 1
    shares_disk = True

    def submit(self, cores, function, *args):
        return settled(lambda: function(*args))

    def close(self):
        pass


@pytest.fixture
def without_ray(monkeypatch):
    pool = InlinePool()
    monkeypatch.setattr(sweeping, "_open_pool", lambda address, references: pool)
    return pool


@pytest.fixture
def study_file(tmp_path):
    """Writes a study of short toy runs, with `changes` over it."""

    def write(**changes):
        settings = {"task": REACH, "max_updates": 8, "policy": QUICK["policy"], "pacing": QUICK["pacing"]}
        study = merged({"seeds": [0], "eval_episodes": 2, "settings": settings}, changes)
        (path := tmp_path / "study.toml").write_text(tomli_w.dumps(study))
        return path

    return write
