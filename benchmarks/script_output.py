"""Measure how long a script takes to print its lines in a search trial, in a final run, and standalone.

python -m benchmarks.script_output [--lines 20000]
"""

import argparse
import statistics
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import orchestrator

REPEAT_COUNT = 5
SCRIPT = """
import sys, time
line_count, start_time = int(sys.argv[1]), time.perf_counter()
for step in range(1, line_count + 1):
    print(f"step {step} lr 1e-03 train loss {1 / step}")
    if step % (line_count // 4) == 0:
        print(f"val loss {1 / step} after {time.perf_counter() - start_time} s")
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=20_000)
    line_count = parser.parse_args().lines
    study = {
        "task": {
            "command": f"python script.py {line_count} {{x}} {{seed}}",
            "test": "echo val loss 0",
            "patterns": {
                "loss": r"val loss (\S+)",
                "train": r"train loss (\S+)",
                "seconds": r"after (\S+) s",
            },
        },
        "objective": {"metric": "loss", "mode": "min"},
        "epochs": 4,
        "space": {"x": list(range(REPEAT_COUNT))},
        "final": {"seeds": REPEAT_COUNT},
    }
    with TemporaryDirectory() as directory, chdir(directory):
        Path("script.py").write_text(SCRIPT)
        command = [sys.executable, "-u", "script.py", str(line_count)]
        seconds = {
            "standalone": [float(subprocess.check_output(command).split()[-2]) for _ in range(REPEAT_COUNT)]
        }
        orchestrator.run(study, out="run", executor="local", slots=1)
        for phase in ("search", "final"):
            logs = [path.read_text() for path in Path("run/trials").glob(f"*/{phase}-*/output.log")]
            seconds[phase] = [float(log.rpartition(" after ")[2].split()[0]) for log in logs]
    for name, values in seconds.items():
        print(f"{name}: {statistics.median(values):.2f} s for {line_count:,} lines")


if __name__ == "__main__":
    main()
