"""The official nuScenes splits, which the dataset's files do not contain."""

from .recorded_source import OfficialSplit

_TRAIN_RANGES = """
    1-2 4-11 19-34 41-76 120-135 138-139 149-152 154-155 157-168 170-185 187-188 190-196 199-200 202-204
    206-214 218-220 222 224-264 283-306 315-318 321 323-324 328 347-386 388-403 405-408 410-459 461-465
    467-469 471-472 474-480 499-502 504-515 517-518 525-539 541-546 566 568 570-578 580 582-600 639-679 681
    683-689 695-698 700-701 703-719 726-728 730-731 733-741 744 746-747 749-752 757-765 767-769 786-787
    789-792 803-806 808-813 815-817 819-822 847-856 858 860-866 868-873 875-878 880 882-903 945 947 949
    952-953 955-961 975-984 988-992 994-1025 1044-1058 1074-1102 1104-1110
"""
_VAL_RANGES = """
    3 12-18 35-36 38-39 92-110 221 268-278 329-332 344-346 519-524 552-565 625-627 629-630 632-638 770-771
    775 777-778 780-784 794-800 802 904-917 919-931 962-963 966-969 971-972 1059-1073
"""


def _expand_ranges(ranges: str) -> list[str]:
    bounds = [part.split("-") for part in ranges.split()]
    return [f"scene-{number:04}" for bound in bounds for number in range(int(bound[0]), int(bound[-1]) + 1)]


TRAINVAL_VERSION, MINI_VERSION = "v1.0-trainval", "v1.0-mini"
RECORDINGS: dict[str, dict[OfficialSplit, list[str]]] = {
    TRAINVAL_VERSION: {"train": _expand_ranges(_TRAIN_RANGES), "val": _expand_ranges(_VAL_RANGES)},
    MINI_VERSION: {
        "train": _expand_ranges("61 553 655 757 796 1077 1094 1100"),
        "val": _expand_ranges("103 916"),
    },
}
