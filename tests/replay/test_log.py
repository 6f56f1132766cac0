import errno
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from setfleet.core.codec import empty_log, encode_segment
from setfleet.core.errors import FormatError, NewerFormatError
from setfleet.core.frames import frame
from setfleet.core.records import Cursor, Outcome
from setfleet.replay.ledger import Totals
from setfleet.replay.log import EpisodeLog, LogReader
from setfleet.tasks.arms.can import CAN
from tests.fakes import SPEC, cut, make_steps


def two_robots():
    """Two episodes each, interleaved."""
    lives = [
        [
            s
            for episode in range(2)
            for s in cut(make_steps([1, 1, 0], robot * 2 + episode), 1, robot, episode)
        ]
        for robot in range(2)
    ]
    return [segment for pair in zip(*lives, strict=True) for segment in pair]


SEGMENTS = two_robots()
FRAMES = [frame(encode_segment(segment)) for segment in SEGMENTS]
HEADER = empty_log(SPEC)
WHOLE = HEADER + b"".join(FRAMES)
OWNER = [None] * len(HEADER) + [s for s, data in zip(SEGMENTS, FRAMES, strict=True) for _ in data]  # by byte


def encoded(segments):
    return [encode_segment(segment) for segment in segments]


def read(path, content):
    path.write_bytes(content)
    reader = LogReader(path)
    return encoded(reader), reader.problems


@pytest.fixture
def path(tmp_path):
    (tmp_path / "log").write_bytes(HEADER)
    return tmp_path / "log"


def test_repeats_are_stored_and_counted_once_even_after_reopening(path):
    log = EpisodeLog(path, SPEC)
    log.append(SEGMENTS[:5])
    log.append(SEGMENTS[:7] + SEGMENTS[:7])
    log.close()
    log = EpisodeLog(path, SPEC)
    log.append(SEGMENTS)
    log.close()
    assert path.read_bytes() == WHOLE
    assert log.ledger.totals == Totals(steps=12, teacher_steps=8, watched_steps=4, episodes=4)


def test_damage_at_any_byte_costs_at_most_the_rest_of_one_episode(path):
    for index, hit in enumerate(OWNER):
        kept, problems = read(path, WHOLE[:index] + bytes([WHOLE[index] ^ 0x55]) + WHOLE[index + 1 :])
        lost = [s for s in SEGMENTS if hit and (s.robot, s.episode) == (hit.robot, hit.episode)]
        lost = encoded(s for s in lost if s.first_step >= hit.first_step)
        assert kept == [payload for payload in encoded(SEGMENTS) if payload not in lost], index
        assert problems, index
        assert (len(lost) > 1) == any("later steps of robot" in problem for problem in problems), index


def test_a_log_cut_at_any_byte_opens_and_can_be_continued(path):
    boundaries = {len(HEADER) // 2} | {len(HEADER) + sum(map(len, FRAMES[:n])) for n in range(len(FRAMES))}
    for length, torn in enumerate(OWNER):
        kept, problems = read(path, WHOLE[:length])
        assert kept == encoded(SEGMENTS)[: encoded(SEGMENTS).index(encode_segment(torn)) if torn else 0]
        assert bool(problems) == (length not in boundaries), length
        if length % 13 == 0:
            log = EpisodeLog(path, SPEC)
            log.append(SEGMENTS)
            log.close()
            assert path.read_bytes() == WHOLE, length


@given(st.lists(st.tuples(st.integers(len(HEADER), len(WHOLE)), st.integers(0, 99), st.binary()), max_size=4))
def test_any_splices_leave_only_true_gapless_beginnings_of_episodes(tmp_path_factory, splices):
    content = WHOLE
    for start, removed, inserted in splices:
        content = content[:start] + inserted + content[start + removed :]
    path = tmp_path_factory.getbasetemp() / "spliced"
    path.write_bytes(content)
    reached = {}
    for segment in LogReader(path):
        assert encode_segment(segment) in encoded(SEGMENTS)
        assert segment.first_step == reached.get((segment.robot, segment.episode), 0)
        reached[segment.robot, segment.episode] = segment.first_step + len(segment.steps)


def test_damaged_bytes_are_kept_when_writing_goes_on(path):
    damaged = WHOLE[:-20] + b"x" + WHOLE[-19:]
    path.write_bytes(damaged)
    log = EpisodeLog(path, SPEC)
    later = cut(make_steps([1]), 1, robot=1, episode=2)
    log.append(later)
    log.close()
    assert path.read_bytes().startswith(damaged)
    assert encoded(LogReader(path)) == encoded(SEGMENTS[:-1] + later)


def test_an_episode_that_its_actor_never_ended_counts_as_aborted(path):
    log = EpisodeLog(path, SPEC)
    log.append(cut(make_steps([1]), 1, outcome=Outcome.RUNNING) + cut(make_steps([1]), 1, episode=1))
    log.close()
    assert (log.ledger.totals.episodes, log.ledger.totals.aborted_episodes) == (1, 1)


def test_a_write_that_fails_half_way_is_not_acknowledged_and_leaves_nothing(path, monkeypatch):
    log, real_write = EpisodeLog(path, SPEC), os.pwrite

    def fill_the_disk(descriptor, data, offset):
        if offset > len(HEADER):
            raise OSError(errno.ENOSPC, "No space left on device")
        return real_write(descriptor, data[: len(FRAMES[0]) + 5], offset)

    with monkeypatch.context() as patch:
        patch.setattr(os, "pwrite", fill_the_disk)
        with pytest.raises(OSError, match="No space"):
            log.append(SEGMENTS)
    assert (log.ledger.cursors, path.read_bytes()) == ({}, HEADER)
    log.append(SEGMENTS)
    log.close()
    assert (log.ledger.cursors[0], path.read_bytes()) == (Cursor(2, 0), WHOLE)


def test_reading_in_blocks_gives_every_segment(path):
    path.write_bytes(WHOLE)
    log, offset, payloads = EpisodeLog(path, SPEC), 0, []
    while offset < log.length:
        block, offset = log.read(offset, max_bytes=200)
        payloads += block
    log.close()
    assert payloads == encoded(SEGMENTS)


def test_another_task_a_newer_format_and_another_kind_of_file_are_refused(path, monkeypatch):
    with pytest.raises(FormatError, match="made for task 'toy'"):
        EpisodeLog(path, CAN.make_spec())
    with monkeypatch.context() as patch:
        patch.setattr("setfleet.core.codec.LOG_VERSION", 99)
        path.write_bytes(empty_log(SPEC))
    with pytest.raises(NewerFormatError):
        LogReader(path)
    path.write_text("these are not the steps of any robot")
    with pytest.raises(FormatError, match="not a log"):
        LogReader(path)
