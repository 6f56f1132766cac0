"""`setfleet.evaluate`: a finished policy's success, and a film of it."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from setfleet.actors.messages import Result
from setfleet.core.arrays import Array
from setfleet.core.errors import InputError, unknown_name
from setfleet.core.files import PathLike
from setfleet.core.seeds import Stream, derive_seed
from setfleet.policy.bundle import Bundle
from setfleet.system.components import build_evaluator, build_taught_robot
from setfleet.system.configuration.config import RunConfig
from setfleet.system.runs import folder_of, read_bundle, read_config, read_mentor
from setfleet.system.trials.scoring import score_despite_errors
from setfleet.tasks.catalogue import BUILT_IN, task_spec

T = TypeVar("T")
MAX_EPISODES = 1_000_000
_FILMED_EPISODES = 3
_SHARE_EPISODES, _MAX_PROCESSES = 25, 8
_IDLE_SECONDS = 10  # for which workers wait for another call, since a new one takes seconds to start


def unseen_seeds(episodes: int, seed: int) -> list[int]:
    """Seeds that no run uses for training or for stopping."""
    if not 1 <= episodes <= MAX_EPISODES or seed < 0:
        raise InputError(f"episodes must be from 1 to {MAX_EPISODES}, and the seed cannot be negative")
    return [derive_seed(Stream.TESTING, seed, episode) for episode in range(episodes)]


def evaluate(
    run: PathLike,
    episodes: int = 100,
    seed: int = 0,
    stock: bool = False,
    video: PathLike | None = None,
    video_teacher: bool = False,
    camera: Mapping[str, float] | None = None,
    device: str = "auto",
) -> dict[str, Any]:
    """Unassisted success. `camera` overrides the run's `[camera]` settings.

    `video` films the first three episodes. With `video_teacher`, the teacher may step in there; the
    success reported is still unassisted.
    """
    seeds = unseen_seeds(episodes, seed)
    folder = folder_of(run)
    config, bundle = open_for_testing(run, camera=camera, stock=stock, device=device)
    if video_teacher and not video:
        raise InputError("--video-teacher needs --video")
    if video:
        film_policy(Path(video).expanduser(), config, bundle, read_mentor(folder), seeds, video_teacher)
    results = in_shares(partial(play, config, bundle), config, seeds)
    return {**score_despite_errors(results), "weight_version": bundle.version, "stock": stock}


def open_for_testing(run: PathLike, **here: Any) -> tuple[RunConfig, Bundle]:
    """`here` overrides the run's settings."""
    folder = folder_of(run)
    bundle = read_bundle(run)
    config = read_config(folder, **{"stock": False, **here})
    if not config.has_simulator:
        raise InputError(
            f"{folder.path} learned from real robots or data alone, with no simulator to evaluate in"
        )
    task_spec(config.task, config.task_options, bundle.spec).require_same(bundle.spec, str(folder.policy))
    if here.get("camera") and not bundle.spec.images:
        raise InputError(f"the policy of {folder.path} has no cameras to perturb")
    return config, bundle


def in_shares(
    work: Callable[[list[int]], list[T]], config: RunConfig, seeds: list[int], size: int = _SHARE_EPISODES
) -> list[T]:
    """On several cores where that is safe. The shares, and so the results, do not depend on how many."""
    if len(seeds) <= size or config.task not in BUILT_IN or config.policy.is_large:
        return work(seeds)
    import joblib  # its workers, unlike the standard library's, do not import __main__

    shares = [seeds[first : first + size] for first in range(0, len(seeds), size)]
    workers = min(len(shares), joblib.cpu_count(), _MAX_PROCESSES)
    with joblib.parallel_config("loky", inner_max_num_threads=1, idle_worker_timeout=_IDLE_SECONDS):
        done = joblib.Parallel(workers, batch_size=1, max_nbytes=None)(map(joblib.delayed(work), shares))
    return [result for share in done for result in share]


def play(config: RunConfig, bundle: Bundle, seeds: list[int], ranks: bool = True) -> list[Result]:
    results = build_evaluator(config, bundle.spec, ranks).evaluate(bundle, seeds)
    assert results
    return results


def film_policy(
    path: Path, config: RunConfig, bundle: Bundle, mentor: Bundle | None, seeds: list[int], taught: bool
) -> None:
    from setfleet.actors.episode import Episode
    from setfleet.actors.film import CODECS, episode_frames, write_film
    from setfleet.policy.planner import Planner

    if path.suffix.lower() not in CODECS:
        raise InputError(unknown_name("film type", path.suffix, CODECS))
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: its folder does not exist")
    planner = Planner(bundle)
    robot, teacher = build_taught_robot(config, bundle.spec, mentor, filmed=True)

    def frames() -> Iterator[Array]:
        for number, seed in enumerate(seeds[:_FILMED_EPISODES], start=1):
            begin = partial(Episode, robot, planner, seed, teacher if taught else None, config.teacher)
            yield from episode_frames(robot, planner, begin, number)

    write_film(path, frames(), bundle.spec.rate_hz or 20.0)
