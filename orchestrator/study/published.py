"""Arms whose results are copied from a publication. They are rows of the tables, and have no cells."""

from orchestrator.base.formatting import nearest_hint
from orchestrator.study.model import PublishedArm
from orchestrator.study.nodes import KeyPath, Node
from orchestrator.study.schema import Arm

PUBLISHED_KEYS = ("published_results", "citation_key", "datasets")


def split_published_arms(study: Node, arms: dict[str, Arm]) -> tuple[Node, list[PublishedArm]]:
    """Return `study` without its published arms, and those arms. `arms` is its parsed section."""
    nodes, published_arms = study.get_section("arms"), []
    for index, (name, arm) in enumerate(arms.items()):
        scores = {dataset: layer.published_results for dataset, layer in arm.datasets.items()}
        if arm.published_results or any(scores.values()):
            _validate_arm(nodes[name], ("arms", name), list(study.get_section("datasets")))
            only_dataset = next(iter(study.get_section("datasets")), "")
            published_arms.append(
                PublishedArm(
                    name=name,
                    citation_key=arm.citation_key,
                    scores=scores | ({only_dataset: arm.published_results} if arm.published_results else {}),
                    following_row_count=len(arms) - index - 1,
                )
            )
        elif key := next((key for key in PUBLISHED_KEYS[:2] if key in arm.model_fields_set), None):
            message = "expected at least one score under 'published_results', as in {accuracy: 91.2}."
            raise nodes[name].entries[key].build_error(("arms", name, key), message)
    if not published_arms:
        return study, []
    names = {arm.name for arm in published_arms}
    trained_arms = study.entries["arms"].replace_value({key: nodes[key] for key in nodes if key not in names})
    return study.replace_value(study.entries | {"arms": trained_arms}), published_arms


def _validate_arm(node: Node, path: KeyPath, datasets: list[str]) -> None:
    _reject_training_keys(node, path)
    for dataset, layer in node.get_section("datasets").items():
        if dataset not in datasets:
            message = f"unknown dataset. {nearest_hint(dataset, datasets)}"
            raise layer.build_error((*path, "datasets", dataset), message)
        _reject_training_keys(layer, (*path, "datasets", dataset))
    if node.get_section("published_results") and (len(datasets) > 1 or node.get_section("datasets")):
        raise node.entries["published_results"].build_error(
            (*path, "published_results"),
            f"name the dataset of each score, as in datasets: {{{datasets[0]}: {{published_results: ...}}}}.",
        )


def _reject_training_keys(node: Node, path: KeyPath) -> None:
    for key, child in node.entries.items():
        if key not in PUBLISHED_KEYS and child.value is not None:
            message = "not allowed in an arm with 'published_results', because it is not trained."
            raise child.build_error((*path, key), message)
