import pytest

from tests.deploy.rig import Bench, shift_in


@pytest.fixture
def shift(tmp_path):
    with shift_in(tmp_path) as opened:
        yield opened


@pytest.fixture
def make_bench(tmp_path, monkeypatch):
    made = []
    yield lambda **options: made.append(Bench(tmp_path, monkeypatch, **options)) or made[-1]
    for bench in made:
        bench.close()


@pytest.fixture
def bench(make_bench):
    """Armed, and driven by its policy."""
    bench = make_bench().begin()
    bench.answer()
    assert bench.tick() == "AUTONOMOUS"
    return bench
