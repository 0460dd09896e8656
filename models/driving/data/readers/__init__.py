"""The readers of recorded datasets, keyed by `data.name`."""

from ..source import DrivingSource
from .argoverse1 import Argoverse1
from .argoverse2 import Argoverse2
from .argoverse_parquet import ArgoverseParquet
from .nuscenes import NuScenes
from .nuscenes_parquet import NuScenesParquet

READERS: dict[str, type[DrivingSource]] = {
    "argoverse1": Argoverse1,
    "argoverse2": Argoverse2,
    "argoverse_parquet": ArgoverseParquet,
    "nuscenes": NuScenes,
    "nuscenes_parquet": NuScenesParquet,
}
