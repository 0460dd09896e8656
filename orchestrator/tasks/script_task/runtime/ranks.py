"""The rank of this process in distributed training. Only rank 0 reports."""

import os
import sys

from orchestrator.tasks.script_task.runtime.channel import read_settings

RANK_VARIABLES = ("RANK", "LOCAL_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK")

_process_group_rank = 0  # retained after the process group is destroyed


def get_rank() -> int:
    global _process_group_rank
    # A process from torch.multiprocessing.spawn receives its rank as an argument only.
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and hasattr(distributed, "get_rank") and distributed.is_initialized():
        _process_group_rank = distributed.get_rank()
    ranks = (os.environ.get(name, "") for name in read_settings()["rank_variables"])
    return _process_group_rank or next((int(rank) for rank in ranks if rank.isdigit() and int(rank)), 0)
