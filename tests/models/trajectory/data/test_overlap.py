import numpy as np
import pytest

from orchestrator_models.common.errors import DataError
from orchestrator_models.trajectory.data.overlap import find_overlap
from orchestrator_models.trajectory.data.track_file import Tracks
from orchestrator_models.trajectory.splits import load_preprocessed_split
from tests.models.support import REAL_ETHUCY, needs_real_ethucy
from tests.models.trajectory.data.support import HEADER, ROWS, format_table, make_source

OTHER_ROWS = [(f, a + 100, y + 40, x) for f, a, x, y in ROWS]
LINEAR_ROWS = [(10 * frame, agent, frame / 2, 3 * agent) for frame in range(40) for agent in range(3)]


@pytest.mark.parametrize(
    ("train_rows", "test_rows"),
    [
        (ROWS, [(f + 5000, 20 - a, x, y) for f, a, x, y in ROWS[::-1]]),
        (ROWS, [(f, a, round(x, 2), round(y, 2)) for f, a, x, y in ROWS]),
        (ROWS, [(f, a, float(np.float32(x)), float(np.float32(y))) for f, a, x, y in ROWS]),
        (ROWS[:84], ROWS[45:]),
        (ROWS, OTHER_ROWS + ROWS[::3]),
        (LINEAR_ROWS[:90], LINEAR_ROWS[30:]),
    ],
    ids=["renumbered", "rounded", "float32", "shared frames", "shared agent", "constant velocity"],
)
def test_overlapping_recordings_are_rejected(train_rows, test_rows, tmp_path):
    make_source(tmp_path / "train" / "a.csv", HEADER + format_table("{f},{a},{y},{x}", LINEAR_ROWS))
    make_source(tmp_path / "train" / "b.csv", HEADER + format_table(rows=train_rows))
    make_source(tmp_path / "test" / "c.csv", HEADER + format_table(rows=test_rows))
    with pytest.raises(DataError, match=r"c\.csv \(test split\) repeats tracks of .*b\.csv \(train split\)"):
        make_source(tmp_path).describe_data()
    assert "may share tracks" in make_source(tmp_path, allow_repeated_tracks=True).describe_data()


def test_excerpt_of_recording_is_rejected_in_split_by_time(tmp_path):
    make_source(tmp_path / "all.csv", format_table())
    make_source(tmp_path / "excerpt.csv", format_table(rows=ROWS[:60]))
    with pytest.raises(DataError, match=r"excerpt\.csv \(val split\) repeats tracks of .*all\.csv"):
        make_source(tmp_path, val_share=0.4, test_share=0.1).describe_data()


def test_adjacent_frames_with_shared_resting_agents_are_accepted(tmp_path):
    resting_rows = [(10 * frame, agent, agent, 7.5) for frame in range(40) for agent in (20, 21, 22, 23)]
    make_source(tmp_path / "train.csv", HEADER + format_table(rows=ROWS[:60] + resting_rows))
    make_source(tmp_path / "test.csv", HEADER + format_table(rows=ROWS[60:] + resting_rows))
    assert "Nothing was dropped" in make_source(tmp_path).describe_data()


def test_coincidences_on_pixel_grid_are_accepted():
    def simulate_walkers(seed, agent_count=2000, frame_count=100):
        rng = np.random.default_rng(seed)
        starts = rng.uniform(0, 100, (agent_count, 1, 2))
        positions = (
            starts + rng.normal((1, 0), 0.3, (agent_count, 1, 2)) * np.arange(frame_count)[:, None]
        ).round()
        agents = np.arange(agent_count).repeat(frame_count)
        frames = 10 * agents + np.tile(np.arange(frame_count), agent_count)
        return Tracks(np.full(len(agents), seed), frames, agents, positions.reshape(-1, 2))

    assert find_overlap({"train": simulate_walkers(0), "test": simulate_walkers(1)}) is None


@needs_real_ethucy
def test_real_recording_in_another_format_is_rejected(tmp_path):
    (tmp_path / "train.txt").symlink_to(REAL_ETHUCY / "raw" / "biwi_hotel.txt")
    (tmp_path / "test.csv").symlink_to(
        REAL_ETHUCY / "other_formats" / "transposed_csv" / "hotel_true_pos_.csv"
    )
    with pytest.raises(DataError, match="repeats tracks"):
        make_source(tmp_path).describe_data()


def test_cache_is_invalidated_if_symlink_moves_to_test_split(tmp_path):
    for name, link in zip("abc", ["train/a.csv", "train/b.csv", "test/c.csv"], strict=True):
        make_source(tmp_path / name, format_table())
        (tmp_path / "data" / link).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "data" / link).symlink_to(tmp_path / name)
    data = make_source(tmp_path / "data")
    assert len(load_preprocessed_split(data, "train", tmp_path)["sizes"]) == 62
    (tmp_path / "data/train/b.csv").rename(tmp_path / "data/test/b.csv")
    assert len(load_preprocessed_split(data, "train", tmp_path)["sizes"]) == 31
