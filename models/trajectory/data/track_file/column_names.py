"""Matching of header names to column roles."""

import re
import unicodedata

from .table import ReadOptions

BRACKETED_UNIT_REGEX = re.compile(r" *[(\[][^()\[\]]*[)\]]")
UNIT_SUFFIX_REGEX = re.compile(r"[_ /](m|cm|mm|ft|px|pixels?|met(er|re)s|s|sec|seconds|ms|us|ns)$")

_ID_SUFFIX = "(id|no|nr|num|number|idx|index|name)?"
_BOX_PREFIX = "(bb|bbox|box)?"
_POSITION_AFFIX = "(pos|position|coord|coordinate|center|centre|loc|location|world|local|global)"
# Each role's patterns are in priority order, so a frame number takes precedence over a timestamp.
ROLE_PATTERNS = {
    "frame": [
        f"frames?{_ID_SUFFIX}|fid|f",
        "(time)?step|tick",
        "t|ts|time|timestamp|datetime|seconds|secs?|(time|timestamp)(s|ms|us|ns)",
    ],
    "agent": [
        "(agent|track|ped|pedestrian|person|object|obj|vehicle|player|particle|traj|trajectory|actor|entity)"
        f"{_ID_SUFFIX}|id|pid|tid",
        "p",
    ],
    "x": [f"x|{_POSITION_AFFIX}x|x{_POSITION_AFFIX}|px|cx"],
    "y": [f"y|{_POSITION_AFFIX}y|y{_POSITION_AFFIX}|py|cy"],
    "left": [f"{_BOX_PREFIX}(left|xmin|minx|x1|xtl)"],
    "top": [f"{_BOX_PREFIX}(top|ymin|miny|y1|ytl)"],
    "right": [f"{_BOX_PREFIX}(right|xmax|maxx|x2|xbr)"],
    "bottom": [f"{_BOX_PREFIX}(bottom|ymax|maxy|y2|ybr)"],
    "width": [f"{_BOX_PREFIX}(width|w)"],
    "height": [f"{_BOX_PREFIX}(height|h)"],
    "z": [f"z|{_POSITION_AFFIX}z|z{_POSITION_AFFIX}|pz|cz"],
    "scene": [
        f"(scene|scenario|recording|sequence|video|clip|episode|case|game|play|session|trial){_ID_SUFFIX}"
        "|(seq|run)id"
    ],
}
# The roles that complete a bounding box whose left and top have the roles x and y.
BOX_ROLES = {"xyxy": ("right", "bottom"), "xywh": ("width", "height")}
CORNER_ROLES = {"x": "left", "y": "top"}


def find_columns_by_role(role: str, names: list[str]) -> list[int]:
    normalised_names = [normalise_name(name) for name in names]
    for pattern in ROLE_PATTERNS[role]:
        if matches := [index for index, name in enumerate(normalised_names) if re.fullmatch(pattern, name)]:
            return matches
    return []


def find_columns_by_name(requested_name: str, names: list[str]) -> list[int]:
    """Return the exact matches or, if there are none, those that ignore case, punctuation and units."""
    exact_matches = [index for index, name in enumerate(names) if name == requested_name]
    key = normalise_name(requested_name)
    return exact_matches or [
        index for index, name in enumerate(names) if name and normalise_name(name) == key
    ]


def count_matched_roles(names: list[str], options: ReadOptions) -> int:
    """Count the roles that would have a matching column if `names` were the header."""
    explicit = {role: name for role, name in options.columns if isinstance(name, str)}
    return sum(
        bool(
            (role in explicit and find_columns_by_name(explicit[role], names))
            or find_columns_by_role(role, names)
            or (role in CORNER_ROLES and find_columns_by_role(CORNER_ROLES[role], names))
        )
        for role in options.roles
    )


def normalise_name(name: str) -> str:
    name = BRACKETED_UNIT_REGEX.sub("", unicodedata.normalize("NFKC", name).casefold()).strip()
    return re.sub(r"[\W_]", "", UNIT_SUFFIX_REGEX.sub("", name))
