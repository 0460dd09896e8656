"""Counts the processes that Linux has killed for lack of memory in this process's cgroup."""

import re
from contextlib import suppress
from pathlib import Path

CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
# The root directory and the counter's file, by the controllers of a cgroup v1 or v2 hierarchy.
COUNTER_FILES = {
    "memory": ("/sys/fs/cgroup/memory", "memory.oom_control"),
    "": ("/sys/fs/cgroup", "memory.events"),
}


def count_oom_kills() -> int:
    """Return 0 if the system has no such counter."""
    for line in CGROUP_MEMBERSHIP.read_text().splitlines() if CGROUP_MEMBERSHIP.exists() else ():
        _, controllers, cgroup = line.split(":", 2)
        if controllers in COUNTER_FILES:
            root, name = COUNTER_FILES[controllers]
            with suppress(OSError):
                if match := re.search(
                    r"^oom_kill (\d+)", Path(root + cgroup, name).read_text(), re.MULTILINE
                ):
                    return int(match[1])
    return 0
