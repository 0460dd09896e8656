"""Executes, in memory, the library calls that every job makes.

In the fork server, this completes their lazy initialization. In a spare process, it takes the page faults
that follow a fork while the process is still idle.
"""

import json
import pickle

import yaml

from orchestrator.base.config_values import compute_digest
from orchestrator.planning.jobs import Provenance, Record
from orchestrator.store.attempt import Heartbeat, JobRequest, JobResult
from orchestrator.store.run_directory import RunDirectory
from orchestrator.tasks.rng_state import RngState

SAMPLE_REQUEST = {
    "job": {
        "trial": {"arm": "a", "dataset": "", "phase": "search", "number": 0, "seed": 0, "params": {"x": 0.5}},
        "config": {"x": 0.5, "name": "a"},
        "objective": {"metric": "loss", "mode": "min"},
        "epochs": 1,
        "patience": None,
        "timeout": None,
    },
    **dict.fromkeys(["run_directory", "code_file", "working_directory"], "/"),
    **dict.fromkeys(["cpu", "gpu", "gpu_share"], 0),
}


def warm_up_libraries() -> None:
    request = JobRequest.model_validate_json(json.dumps(SAMPLE_REQUEST))
    job = request.job
    compute_digest(job.objective.model_dump())
    str(RunDirectory(request.run_directory).get_resume_file(job.trial))
    yaml.safe_dump(job.config)
    with (rng_state := RngState("cpu")).seed_evaluation(0, "val"):
        pickle.dumps(rng_state.capture(), pickle.HIGHEST_PROTOCOL)
    Heartbeat(cell="a", title="a", epoch=0, epochs=1, seconds=0, host="a", pid=0).model_dump_json()
    provenance = Provenance(
        identity="a",
        revision=0,
        versions={},
        git_commits=[],
        input_list=None,
        processor="a",
        cpu_count=1,
        gpu=None,
    )
    record = Record(
        trial=job.trial, status="complete", curve=[0.5], validation={"loss": 0.5}, provenance=provenance
    )
    record.model_dump_json()
    JobResult(record=record).model_dump_json()
