"""The constant-velocity baseline, which has no trainable parameters."""

from .model import ConstantVelocity, ConstantVelocitySettings

__all__ = ["ConstantVelocity", "ConstantVelocitySettings"]
