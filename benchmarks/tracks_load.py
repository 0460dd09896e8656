"""Measure the CPU time and peak memory of loading all three splits of a large `tracks` file.

python benchmarks/tracks_load.py [--rows 1000000] [--agents 20] [--formats plain quoted ndjson]
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from orchestrator_models.common.splits import SPLITS
from orchestrator_models.trajectory.data.tracks import UserTracks

# The header, the row template and the decimal separator of each format.
FORMATS = {
    "plain": ("", "{}\t{}\t{:.3f}\t{:.3f}\n", "."),
    "quoted": ("frame_id;track_id;x;y;type\n", '{};"ped{}";{:.3f};{:.3f};"pedestrian"\n', ","),
    "ndjson": ("", '{{"track": {{"f": {}, "p": {}, "x": {:.3f}, "y": {:.3f}}}}}\n', "."),
}
TRACK_FRAMES = 200


def write_file(path: Path, format_name: str, row_count: int, agent_count: int) -> None:
    """Write `agent_count` agents per frame, replacing each with a new agent after `TRACK_FRAMES` frames."""
    header, row_template, decimal = FORMATS[format_name]
    rng = np.random.default_rng(0)
    positions, velocities = rng.normal(0, 20, (agent_count, 2)), rng.normal(0, 0.3, (agent_count, 2))
    with path.open("w") as file:
        file.write(header)
        for frame in range(row_count // agent_count):
            positions += velocities + rng.normal(0, 0.03, (agent_count, 2))
            for slot, (x, y) in enumerate(positions.tolist()):
                agent = (frame + 10 * slot) // TRACK_FRAMES * agent_count + slot
                file.write(row_template.format(frame, agent, x, y).replace(".", decimal))


def measure_load(path: Path) -> tuple[float, float, float]:
    """Return the CPU seconds, the increase in peak RSS in MiB, and the size of the windows in MiB."""
    source = UserTracks(name="tracks", path=str(path))
    start_time, initial_rss_kib = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    splits = [source.load(split, path.parent) for split in SPLITS]
    rss_increase_kib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - initial_rss_kib
    return (
        time.process_time() - start_time,
        rss_increase_kib / 2**10,
        sum(scenes.states.nbytes for scenes in splits) / 2**20,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--agents", type=int, nargs="+", default=[20])
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    options = parser.parse_args()
    print("| Format | Agents per frame | File, MiB | CPU seconds | Peak RSS, MiB | Windows, MiB |")
    print("|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as directory:
        for format_name in options.formats:
            for agent_count in options.agents:
                path = Path(directory, "tracks.txt")
                write_file(path, format_name, options.rows, agent_count)
                # Use a new process, since the peak RSS cannot be reset.
                with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
                    seconds, peak_mib, windows_mib = pool.submit(measure_load, path).result()
                file_mib = path.stat().st_size / 2**20
                print(
                    f"| {format_name} | {agent_count} | {file_mib:.0f} | {seconds:.1f} | "
                    f"{peak_mib:.0f} | {windows_mib:.0f} |"
                )


if __name__ == "__main__":
    main()
