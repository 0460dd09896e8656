import pytest
import torch

from orchestrator_models.common.errors import DataError
from orchestrator_models.common.splits import SPLITS
from orchestrator_models.trajectory.data.ethucy import EthUcy
from tests.models.support import REAL_ETHUCY, make_task, needs_real_ethucy


def make_source(path, **options):
    return EthUcy(name="ethucy", path=str(path), **options)


@needs_real_ethucy
@pytest.mark.parametrize(
    ("protocol", "split", "min_agents", "window_count", "track_count", "ade", "fde"),
    [
        ("eth", "test", 2, 70, 181, 0.9954, 2.2344),
        ("hotel", "test", 2, 301, 1053, 0.3227, 0.6169),
        ("zara1", "test", 2, 602, 2253, 0.4313, 0.9604),
        ("zara2", "test", 2, 921, 5833, 0.3257, 0.7284),
        ("univ", "test", 2, 947, 24334, 0.5242, 1.1651),
        ("merged", "train", 2, 376, 1190, 0.1612, 0.3550),
        ("merged", "val", 2, 66, 187, 0.1644, 0.3605),
        ("merged", "test", 2, 56, 128, 0.1474, 0.3354),
        ("merged", "train", 1, 834, 1648, 0.1567, 0.3465),
        ("merged", "val", 1, 150, 271, 0.1661, 0.3639),
        ("merged", "test", 1, 160, 232, 0.1539, 0.3368),
    ],
)
def test_constant_velocity_matches_reference_values(
    protocol, split, min_agents, window_count, track_count, ade, fde, tmp_path
):
    data = {"name": "ethucy", "path": str(REAL_ETHUCY), "split": protocol, "min_agents": min_agents}
    task = make_task(tmp_path, {"data": data, "model": {"name": "constant_velocity"}})
    scores = task.evaluator.evaluate(split, ["ade_20"]).scores
    assert (len(task.splits[split]), len(task.splits[split].states)) == (window_count, track_count)
    assert (round(scores["ade_20"], 4), round(scores["fde_20"], 4)) == (ade, fde)


def test_path_accepts_split_directory_or_parent(ethucy_directory):
    assert (
        make_source(ethucy_directory).files()
        == make_source(ethucy_directory / "raw").files()
        == make_source(ethucy_directory, split="zara1").files()
    )
    assert (
        make_source(ethucy_directory / "fqa").files() == make_source(ethucy_directory, split="merged").files()
    )
    assert (
        len(make_source(ethucy_directory).files()),
        len(make_source(ethucy_directory / "fqa").files()),
    ) == (8, 15)


def test_units_include_split_name(ethucy_directory):
    assert make_source(ethucy_directory).units == "metres (zara1 held out)"
    assert make_source(ethucy_directory / "fqa").units == "units of 3.32 m (merged split)"


def test_splits_share_no_observations(ethucy_directory, tmp_path):
    data = make_source(ethucy_directory, split="univ", center=False)
    positions_by_split = [
        set(map(tuple, data.load(split, tmp_path).positions.flatten(0, 1).tolist()))
        for split in ("train", "val", "test")
    ]
    assert all(positions_by_split)
    assert len(set.union(*positions_by_split)) == sum(map(len, positions_by_split))


def test_held_out_file_is_read_only_for_test_evaluation(ethucy_directory, tmp_path):
    (ethucy_directory / "raw" / "crowds_zara01.txt").write_text("unreadable")
    task = make_task(
        tmp_path, {"data": {"name": "ethucy", "path": str(ethucy_directory)}, "scenes_per_epoch": 4}
    )
    task.train_epoch()
    task.evaluate("val")
    with pytest.raises(DataError, match=r"crowds_zara01\.txt, line 1"):
        task.evaluate("test")


def test_max_val_windows_subsamples_val_evenly_and_preserves_test(ethucy_directory, tmp_path):
    full_source, limited_source = (
        make_source(ethucy_directory),
        make_source(ethucy_directory, max_val_windows=2),
    )
    windows = full_source.load("val", tmp_path)
    expected = windows.select_scenes(torch.tensor([0, len(windows) // 2]).numpy())
    assert torch.equal(limited_source.load("val", tmp_path).states, expected.states)
    assert torch.equal(
        limited_source.load("test", tmp_path).states, full_source.load("test", tmp_path).states
    )


def test_load_raises_if_recording_has_no_window(ethucy_directory, tmp_path):
    # The frame and id columns are swapped. The windows of the other recordings must not mask the error.
    (ethucy_directory / "raw" / "biwi_hotel.txt").write_text("1 0 0.5 0.5\n1 10 0.6 0.5\n")
    with pytest.raises(DataError, match=r"biwi_hotel\.txt: no pedestrian is present in 20"):
        make_source(ethucy_directory).load("train", tmp_path)


def test_load_raises_if_split_has_no_window(ethucy_directory, tmp_path):
    with pytest.raises(DataError, match="no val window has 50 or more pedestrians"):
        make_source(ethucy_directory, min_agents=50).load("val", tmp_path)


def test_describe_data_reports_window_counts(ethucy_directory, tmp_path):
    train, val, test = (len(make_source(ethucy_directory).load(split, tmp_path)) for split in SPLITS)
    description = make_source(ethucy_directory, max_val_windows=5).describe_data()
    assert f"{train} training, 5 of {val} validation and {test} test" in description
    assert "zara1 held out for the test, and the last 20%" in description


def test_held_out_recording_under_another_name_is_rejected(ethucy_directory):
    lines = (ethucy_directory / "raw" / "crowds_zara01.txt").read_text().splitlines()
    (ethucy_directory / "raw" / "crowds_zara03.txt").write_text("\n".join(lines[100:]))
    with pytest.raises(DataError, match=r"zara01.txt \(test split\) repeats tracks of .*zara03.txt \(train"):
        make_source(ethucy_directory).describe_data()


@needs_real_ethucy
@pytest.mark.parametrize("protocol", ["eth", "hotel", "univ", "zara1", "zara2", "merged"])
def test_real_splits_do_not_overlap(protocol):
    assert make_source(REAL_ETHUCY, split=protocol).describe_data().startswith("ETH/UCY")
