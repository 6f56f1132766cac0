import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from setfleet.core.records import Mode, Outcome
from setfleet.core.spec import Box, TaskSpec
from setfleet.replay.radii import RadiusRules
from setfleet.replay.windows import Arrival, WindowBuilder
from setfleet.settings import PolicySettings, SetSettings
from tests.fakes import SPEC, cut, make_steps

PAPER_POLICY = PolicySettings(past_actions=1)
PAPER_SETS = SetSettings(windows="fully-taught")


def windows_of(segments, policy=PolicySettings(), sets=SetSettings(), spec=SPEC):  # noqa: B008
    builder, rules = WindowBuilder(spec, policy, sets), RadiusRules(spec.action, sets)
    arrivals = [Arrival(number, segment, rules.follow(segment)) for number, segment in enumerate(segments)]
    return [row for arrival in arrivals for built in builder.add([arrival]) for row in built.rows]


def test_a_takeover_of_32_steps_gives_the_papers_17_windows():
    steps = make_steps([10 <= step <= 41 for step in range(60)])
    windows = windows_of(cut(steps, 4), PAPER_POLICY, PAPER_SETS)
    assert len(windows) == 17
    for first, window in enumerate(windows, start=10):
        chunk = steps[first : first + 16]
        np.testing.assert_array_equal(
            window["observation"]["state"], steps["observation"]["state"][first : first + 2]
        )
        np.testing.assert_array_equal(window["centre"], chunk["taught"])
        np.testing.assert_array_equal(window["rejected"], chunk["proposed"].astype(np.float16))
        radii = 0.1 * np.linalg.norm(chunk["taught"] - chunk["proposed"], axis=1)
        np.testing.assert_allclose(window["radius"], [0, *radii[1:]], rtol=1e-6)


def test_a_takeover_of_one_step_gives_a_window_only_in_the_fast_recipe():
    steps = make_steps([step == 3 for step in range(40)])
    steps["tolerance"][6:] = np.inf
    steps["proposed"][3] = np.nan
    steps["mode"][4] = Mode.HOLD
    [window] = windows_of(cut(steps, 4))
    np.testing.assert_allclose(window["radius"], [0, np.inf, 0.1, *[np.inf] * 13])
    np.testing.assert_array_equal(window["centre"], steps["sent"][3:19])
    assert not windows_of(cut(steps, 4), PAPER_POLICY, PAPER_SETS)


def test_a_window_is_ready_as_soon_as_its_last_step_is():
    segments = cut(make_steps([True] * 16), 1, outcome=Outcome.RUNNING)
    assert (len(windows_of(segments[:15])), len(windows_of(segments))) == (0, 1)


episodes = st.lists(
    st.tuples(st.lists(st.booleans(), min_size=1, max_size=14), st.sampled_from(Outcome)),
    min_size=1,
    max_size=3,
)


@given(episodes, st.integers(1, 6), st.integers(1, 3), st.integers(0, 2), st.integers(1, 5), st.booleans())
def test_windows_match_their_definition_however_the_steps_arrive(lives, size, history, past, ahead, whole):
    policy = PolicySettings(history=history, past_actions=past, horizon=past + ahead, execute_steps=1)
    segments, expected = [], []
    for episode, (taught, outcome) in enumerate([*lives, ([False], Outcome.FAILURE)]):
        steps, last = make_steps(taught, seed=episode), len(taught) - 1
        segments += cut(steps, size, episode=episode, outcome=outcome)
        for now in np.flatnonzero(taught):
            wanted = range(now - past, now + ahead)
            chunk = [min(max(step, 0), last) for step in wanted]
            unknown = [step > last and outcome is not Outcome.SUCCESS for step in wanted]
            if not whole or (all(taught[step] for step in chunk) and not any(unknown) and now >= past):
                seen = [max(step, 0) for step in range(now - history + 1, now + 1)]
                expected.append(
                    (steps["observation"][seen].tobytes(), steps["sent"][chunk].tobytes(), unknown)
                )
    built = windows_of(segments, policy, PAPER_SETS if whole else SetSettings())
    found = [
        (w["observation"].tobytes(), w["centre"].tobytes(), np.isinf(w["radius"]).tolist()) for w in built
    ]
    assert found == expected


def test_the_authors_recording_gives_the_windows_of_their_loader(outside_data):
    spec = TaskSpec("recorded", SPEC.observations, Box.of([-1] * 10, [1] * 10))
    segments = []
    with h5py.File(next(outside_data.glob("sdp_native/*.hdf5"))) as file:
        for episode, recorded in enumerate(file.values()):
            steps = make_steps(~recorded["no_teacher_actions"][:], spec=spec)
            steps["taught"], steps["proposed"] = recorded["teacher_actions"], recorded["robot_actions"]
            segments += cut(steps, 4, episode=episode)
    windows = windows_of(segments, PAPER_POLICY, PAPER_SETS, spec)
    assert len(windows) == 383
    assert sum(w["centre"].sum(dtype=np.float64) for w in windows) == pytest.approx(7713.691, abs=0.01)
