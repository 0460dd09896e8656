"""Classifies a file by its path. No access pattern tells a checkpoint from a cache, so its name has to."""

import re

BINARY_SUFFIXES = (
    *(".pt", ".pth", ".pth.tar", ".ckpt", ".safetensors", ".bin", ".pkl", ".pickle", ".joblib"),
    *(".npy", ".npz", ".h5", ".hdf5", ".keras", ".msgpack", ".onnx", ".pdparams"),
)
CHECKPOINT_WORD = re.compile(
    r"checkpoint|ckpt|model|weight|snapshot|resume|optimizer|epoch|(?<![a-z])(?:best|last|latest|state|net)(?![a-z])"
)
OTHER_CONTENT_WORD = re.compile(
    r"cache|data|feat|embed|vocab|token|class|result|score|metric|loss(?:es)?\.|hist|pred|(?<![a-z])log"
)
PRETRAINED_WORD = re.compile(r"pre.?train|teacher")
# The whole name of a checkpoint in any other format, as in best_model.json.
CHECKPOINT_NAME = re.compile(
    r"(?:(?:best|last|latest|final)[-_.]?)?(?:checkpoint|ckpt|model|weights)(?:[-_.]?(?:best|last|\d+))?(?:\.\w+)?"
)
BEST_NAME = re.compile(r"best(?:\.\w+)?")
LOG_NAME = re.compile(r"(?<![a-z])(?:logs?|status|progress|heartbeat|marker)(?![a-z])|^metrics\.csv$")
NUMBERED_NAME = re.compile(r"\d+\.[a-z.]+")
# The first group is the index of a shard, which is a part of one checkpoint.
VERSION_NUMBER = re.compile(r"(\d+-of-\d+)|-v\d+|\d+(?:\.\d+)?")


def is_checkpoint(path: str) -> bool:
    *_, parent_name, name = f"/{path}".lower().rsplit("/", 2)
    if not name.endswith(BINARY_SUFFIXES):
        return bool(CHECKPOINT_NAME.fullmatch(name))
    if PRETRAINED_WORD.search(f"{parent_name}/{name}"):
        return False
    if name.endswith(".ckpt"):
        return True
    return bool(CHECKPOINT_WORD.search(f"{parent_name}/{name}")) and not OTHER_CONTENT_WORD.search(name)


def is_possible_checkpoint(path: str) -> bool:
    """Also accept a name such as best.json, which may instead hold the best score of all training runs."""
    return is_checkpoint(path) or bool(BEST_NAME.fullmatch(_get_name(path)))


def is_possible_model(path: str) -> bool:
    return path.endswith(BINARY_SUFFIXES) or is_possible_checkpoint(path)


def is_numbered(path: str) -> bool:
    """Return whether the name is like 12.pkl, which is either the checkpoint of an epoch or a sample."""
    return path.endswith(BINARY_SUFFIXES) and bool(NUMBERED_NAME.fullmatch(_get_name(path)))


def is_log(path: str) -> bool:
    return bool(LOG_NAME.search(_get_name(path))) and not is_possible_model(path)


def get_series(path: str) -> str:
    """Return a key that is equal for paths such as version_0/epoch=1.ckpt and version_1/epoch=2-v1.ckpt."""
    return VERSION_NUMBER.sub(lambda match: match[1] or "", path)


def _get_name(path: str) -> str:
    return path.rpartition("/")[2].lower()
