"""A study as it would be written for Ray Tune with OptunaSearch, at their defaults.

benchmarks/contenders.py starts it, with the settings that keep Ray on loopback and no others.
"""

import json
import pkgutil
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import ray
from ray import tune
from ray.tune.search.optuna import OptunaSearch

from orchestrator.execution.ray.local_cluster import disable_cloud_lookups


def convert_space(parameters: list[dict[str, Any]]) -> dict[str, Any]:
    def convert_parameter(parameter: dict[str, Any]) -> Any:
        low, high, log = parameter["low"], parameter["high"], parameter["log"]
        if parameter["kind"] == "choice":
            return tune.choice(parameter["choices"])
        if parameter["kind"] == "integer":
            return (tune.lograndint if log else tune.randint)(low, high + 1)
        return (tune.loguniform if log else tune.uniform)(low, high)

    return {parameter["key"]: convert_parameter(parameter) for parameter in parameters}


def train_task(
    study: dict[str, Any], arm: dict[str, Any], params: dict[str, Any], seed: int, test: bool
) -> None:
    config = json.loads(json.dumps(arm["config"]))
    for key, value in params.items():
        *parents, last = key.split(".")
        section = config
        for parent in parents:
            section = section.setdefault(parent, {})
        section[last] = value
    task_class = pkgutil.resolve_name(study["task"])
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)
    context = SimpleNamespace(
        seed=seed,
        device="cuda" if ray.get_gpu_ids() else "cpu",
        threads=1,
        epochs=arm["epochs"],
        objective=study["metric"],
        folder=Path.cwd(),
        cache=Path(study["cache"]),
        gpu_share=float(len(ray.get_gpu_ids())),
        decide=lambda name, choose, per_config=False: choose(),
    )
    task = task_class(config, context)
    for _ in range(arm["epochs"]):
        task.train_epoch()
        tune.report({name: float(value) for name, value in task.evaluate("val").items()})
    if test:
        test_score = float(task.evaluate("test")[study["metric"]])
        tune.report({study["metric"]: test_score})


def run_tuner(
    trainable: Any, space: dict[str, Any], study: dict[str, Any], **options: Any
) -> tune.ResultGrid:
    has_gpu = ray.cluster_resources().get("GPU")
    results = tune.Tuner(
        tune.with_resources(trainable, {"cpu": 1, "gpu": 1}) if has_gpu else trainable,
        param_space=space,
        tune_config=tune.TuneConfig(
            metric=study["metric"], mode=study["mode"], reuse_actors=study["reuse_actors"], **options
        ),
        run_config=tune.RunConfig(storage_path=study["storage"]),
    ).fit()
    if results.errors:
        raise results.errors[0]
    return results


def search_arm(study: dict[str, Any], arm: dict[str, Any]) -> tuple[dict[str, Any], float]:
    """Return the best trial's params and score."""
    results = run_tuner(
        lambda params: train_task(study, arm, params, seed=0, test=False),
        convert_space(arm["space"]),
        study,
        search_alg=OptunaSearch(seed=0),
        num_samples=arm["trials"],
    )
    best = results.get_best_result(scope="all")
    return best.config, float(best.metrics_dataframe[study["metric"]].agg(study["mode"]))


def main(study: dict[str, Any], scratch: Path) -> None:
    with disable_cloud_lookups(scratch, dashboard=True):
        ray.init(address="local", _temp_dir=str(scratch))
    best_params, scores = zip(*(search_arm(study, arm) for arm in study["arms"]), strict=True)
    if study["final_seeds"]:
        results = run_tuner(
            lambda run: train_task(
                study, study["arms"][run["arm"]], best_params[run["arm"]], run["seed"], test=True
            ),
            {
                "arm": tune.grid_search(range(len(best_params))),
                "seed": tune.grid_search(study["final_seeds"]),
            },
            study,
        )
        scores = results.get_dataframe().groupby("config/arm")[study["metric"]].mean()
    Path(study["scores"]).write_text(json.dumps(list(scores)))


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_text()), Path(sys.argv[2]))
