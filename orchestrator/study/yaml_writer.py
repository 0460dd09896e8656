"""YAML serialization that round-trips through both YAML 1.1 and YAML 1.2 parsers."""

import re
from typing import Any

import yaml

from orchestrator.study.yaml_reader import CORE_SCALAR_RESOLVERS, CORE_TAG_PREFIX


class _Dumper(yaml.SafeDumper):
    """A SafeDumper that also quotes strings that YAML 1.2 would parse as numbers, such as "1e3"."""


for _tag, _pattern, _ in CORE_SCALAR_RESOLVERS:
    _Dumper.add_implicit_resolver(CORE_TAG_PREFIX + _tag, re.compile(f"(?:{_pattern.pattern})$"), None)


def dump_yaml(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
