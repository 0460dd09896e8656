"""The valid values of `model.name` and `data.name`."""

from .constant_velocity import ConstantVelocitySettings
from .data.ethucy import EthUcy
from .data.nba import Nba
from .data.particles import Charged, Springs
from .data.source import DataSource
from .data.tracks import UserTracks
from .dnri import DnriSettings
from .forecaster import ModelSettings
from .fqa import FqaSettings
from .grin import GrinSettings
from .nri import NriSettings
from .social_gan import SocialGanSettings
from .trajectron import TrajectronSettings

MODELS: dict[str, type[ModelSettings]] = {
    "constant_velocity": ConstantVelocitySettings,
    "nri": NriSettings,
    "fqa": FqaSettings,
    "social_gan": SocialGanSettings,
    "grin": GrinSettings,
    "dnri": DnriSettings,
    "trajectron": TrajectronSettings,
}

DATASETS: dict[str, type[DataSource]] = {
    "charged": Charged,
    "springs": Springs,
    "ethucy": EthUcy,
    "nba": Nba,
    "tracks": UserTracks,
}
