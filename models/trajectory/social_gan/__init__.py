"""Social-GAN (Gupta et al., 2018). See docs/models/social_gan.md."""

from .model import SocialGan, SocialGanSettings

__all__ = ["SocialGan", "SocialGanSettings"]
