"""Typed sections of a task's config, and validation errors that name the invalid key."""

from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from orchestrator import ConfigError, nearest_hint


class Settings(BaseModel):
    """One section of the config. Validation is strict, so `true` is not coerced to 1, nor "32" to 32."""

    # Each job imports every settings class and uses only a few, so validators are built on first use.
    model_config = ConfigDict(strict=True, frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def check_constraints(self) -> None:
        """Raise a `ConfigError`, with a key relative to the section, for what field types cannot check."""


def parse_section[SettingsT: Settings](
    settings_class: type[SettingsT],
    section: object,
    prefix: str = "",
    ignored_keys: Iterable[str] = (),
    *,
    check_constraints: bool = True,
) -> SettingsT:
    """Parse `section`. A key that `settings_class` lacks is rejected, unless it is in `ignored_keys`."""
    values, fields = _require_mapping(section, prefix), settings_class.model_fields
    known_keys = dict.fromkeys([*fields, *ignored_keys])
    for key in values:
        if key not in known_keys:
            raise ConfigError(_join_key(prefix, key), f"unknown key. {nearest_hint(key, known_keys)}")
    try:
        settings = settings_class(**{key: value for key, value in values.items() if key in fields})
    except ValidationError as error:
        raise _to_config_error(error, prefix) from None
    if check_constraints:
        check_section(settings, prefix)
    return settings


def parse_named_section[SettingsT: Settings](
    registry: Mapping[str, type[SettingsT]], section: object, prefix: str, *, check_constraints: bool = True
) -> SettingsT:
    """Parse a section whose `name` selects a settings class from `registry`.

    Arms and profiles are merged into the study's config, so one that changes `name` inherits the keys of
    another class. Those keys are ignored.
    """
    name = _require_mapping(section, prefix).get("name")
    if name is None:
        raise ConfigError(f"{prefix}.name", f"is required. Choose from: {', '.join(registry)}.")
    if not isinstance(name, str) or name not in registry:
        raise ConfigError(f"{prefix}.name", f"unknown name {name!r}. {nearest_hint(name, registry)}")
    all_keys = [key for settings_class in registry.values() for key in settings_class.model_fields]
    return parse_section(registry[name], section, prefix, all_keys, check_constraints=check_constraints)


def check_section(settings: Settings, prefix: str) -> None:
    """Call `settings.check_constraints`, and prepend `prefix` to the key of its error."""
    try:
        settings.check_constraints()
    except ConfigError as error:
        raise ConfigError(_join_key(prefix, error.key), error.cause) from None


def _require_mapping(section: object, prefix: str) -> Mapping[str, Any]:
    if section is None:
        return {}
    if not isinstance(section, Mapping):
        raise ConfigError(prefix, f"must be a mapping, got {section!r}.")
    return section


def _to_config_error(error: ValidationError, prefix: str) -> ConfigError:
    first_error = error.errors()[0]
    field_name = first_error["loc"][0]
    key = _join_key(prefix, field_name)
    if first_error["type"] == "missing":
        return ConfigError(key, "is required.")
    # A field with a union type has one error per member of the union.
    messages = [
        details["msg"].replace("Input should", "must")
        for details in error.errors()
        if details["loc"][0] == field_name
    ]
    return ConfigError(key, f"{', or '.join(messages)}, got {first_error['input']!r}.")


def _join_key(prefix: str, key: object) -> str:
    return f"{prefix}.{key}" if prefix else str(key)
