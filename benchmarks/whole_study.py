"""Times a shipped study at the published widths against the reference models on Ray Tune with OptunaSearch.

python -m benchmarks.whole_study nri
python -m benchmarks.whole_study grin --nba data/nba --no-test

Both sides get the same arms, trials, epochs and scenes. The defaults take minutes on two cores. If there
are GPUs, Ray Tune runs one trial per GPU.
"""

import argparse
from pathlib import Path
from typing import Any

from benchmarks.contenders import time_command, time_python_api, time_ray_tune
from orchestrator.study.shipped import list_shipped_studies
from orchestrator.study.yaml_reader import read_file

LEARNING_RATE_SPACE = {"optimizer.lr": {"low": 3e-4, "high": 3e-3, "log": True}}


def build_study(options: argparse.Namespace) -> dict[str, Any]:
    """Return the shipped study's trainable arms, with the sizes in `options`."""
    name, hidden = ("nri", 256) if options.study == "nri" else ("grin_latents", 128)
    shipped = read_file(list_shipped_studies()[name]).to_python()
    eval_scene_count = max(options.scenes // 8, 2)
    data = (
        {"name": "nba", "path": str(options.nba.resolve()), "max_val_windows": eval_scene_count}
        if options.nba
        else {
            "name": "charged",
            "train_scenes": options.scenes,
            "val_scenes": eval_scene_count,
            "test_scenes": eval_scene_count,
        }
    )
    return {
        "task": shipped["task"],
        "objective": shipped["objective"],
        "epochs": options.epochs,
        "config": {
            "data": data,
            "model": {"name": options.study, "hidden": hidden},
            "batch_size": options.batch_size,
            "scenes_per_epoch": options.scenes,
        },
        "space": LEARNING_RATE_SPACE,
        "vary": shipped.get("vary"),
        "arms": {arm: keys for arm, keys in shipped["arms"].items() if arm != "constant velocity"} or None,
        "search": {"trials": options.trials},
        "final": {"seeds": options.seeds},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", choices=["nri", "grin"])
    parser.add_argument("--nba", type=Path, metavar="PATH", help="use this NBA data instead of Charged")
    parser.add_argument("--trials", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--scenes", type=int, default=16, help="per epoch; validation uses an eighth")
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--no-test", dest="test", action="store_false", help="stop after selection")
    options = parser.parse_args()

    study = build_study(options)
    baseline = time_ray_tune(study | {"task": "benchmarks.reference_task:ReferenceTask"}, test=options.test)
    print(f"| Runner | Seconds | Speed-up | Each arm's {study['objective']['metric']} |\n|---|---|---|---|")
    for name, result in {
        "Ray Tune": baseline,
        "Command": time_command(study, test=options.test),
        "Python API": time_python_api(study, test=options.test),
    }.items():
        scores = ", ".join(f"{score:.2f}" for score in result.scores)
        print(f"| {name} | {result.seconds:.0f} | {baseline.seconds / result.seconds:.1f}× | {scores} |")


if __name__ == "__main__":
    main()
