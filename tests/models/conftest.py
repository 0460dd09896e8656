import pytest
import torch

from orchestrator_models.trajectory.data.ethucy import MERGED_DIRECTORIES, MERGED_RECORDINGS, RECORDINGS
from tests.models.support import write_pedestrian_tracks


@pytest.fixture(autouse=True)
def seeded_single_thread():
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(thread_count)


@pytest.fixture
def ethucy_directory(tmp_path):
    """Return a directory of synthetic recordings in the ETH/UCY layout."""
    root = tmp_path / "ethucy"
    for seed, name in enumerate(RECORDINGS):
        write_pedestrian_tracks(root / "raw" / f"{name}.txt", seed=seed)
    merged = [
        f"{directory}/{name}.txt" for directory in MERGED_DIRECTORIES.values() for name in MERGED_RECORDINGS
    ]
    for seed, name in enumerate(merged, start=100):
        write_pedestrian_tracks(root / "fqa" / name, frames=24, seed=seed)
    return root
