"""Ray's and Tune's environment variables. Ray reads them on import, so this module does not import it."""

import json
import os
from pathlib import Path
from tempfile import gettempdir, mkdtemp

from orchestrator.worker.fork_client import ALLOCATOR_DEFAULTS

# A socket path is limited to 107 bytes, and Ray appends up to 68 to its directory's path.
MAX_SCRATCH_PATH_BYTES = 39
SCRATCH_PREFIX = "orch-"
JOB_SUBMISSION_VARIABLE = "RAY_JOB_CONFIG_JSON_ENV_VAR"

ACTOR_VARIABLES = {
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_ENABLE_RECORD_ACTOR_TASK_LOGGING": "1",  # gives each trial its own log in the dashboard
}
OFFLINE_VARIABLES = {
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
}
TUNE_VARIABLES = {
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_MAX_PENDING_TRIALS_PG": "1000",  # the dispatcher enforces the actual limit, from the capacity
}
LOOPBACK_VARIABLES = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # binds only loopback, and probes no route
# For each step of a private Ray's start. Ray's default of 30 s is too short on a loaded machine.
START_TIMEOUT_SECONDS = 300
# RAY_raylet_start_wait_time_s keeps its default: that wait is native, and does not end if the raylet crashes.
START_TIMEOUT_VARIABLES = {
    "RAY_agent_register_timeout_ms": str(1000 * START_TIMEOUT_SECONDS),
    "RAY_worker_register_timeout_seconds": str(START_TIMEOUT_SECONDS),
}
PRIVATE_RAY_VARIABLES = LOOPBACK_VARIABLES | {
    "RAY_ROTATION_MAX_BYTES": "0",  # a rotated log cannot be split by trial
    # Ray would start a process per core, which Tune cannot use: its actors have an environment of their own.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
}


def build_actor_variables() -> dict[str, str]:
    """Omit the variables that a submitted job sets, since Ray rejects a variable that is set twice."""
    job_config = json.loads(os.environ.get(JOB_SUBMISSION_VARIABLE, "{}"))
    job_variables = (job_config.get("runtime_env") or {}).get("env_vars") or {}
    variables = {
        name: os.environ[name] for name in ALLOCATOR_DEFAULTS if name in os.environ
    } | ACTOR_VARIABLES
    return {name: value for name, value in variables.items() if name not in job_variables}


def get_ray_variables() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if name.startswith("RAY_") or name.endswith("_VISIBLE_DEVICES")
    }


def build_driver_environment(*, is_private: bool) -> dict[str, str]:
    environment = dict(os.environ) | build_actor_variables() | OFFLINE_VARIABLES | TUNE_VARIABLES
    if is_private:
        environment = START_TIMEOUT_VARIABLES | environment | PRIVATE_RAY_VARIABLES
        environment.pop("RAY_ADDRESS", None)
    return environment


def is_submitted_job() -> bool:
    return JOB_SUBMISSION_VARIABLE in os.environ


def create_scratch_directory() -> Path:
    """Create a directory for Ray's session and Tune's files."""
    parent = os.environ.get("RAY_TMPDIR") or gettempdir()
    path_bytes = len(os.fsencode(Path(parent, f"{SCRATCH_PREFIX}12345678").absolute()))
    is_usable = path_bytes <= MAX_SCRATCH_PATH_BYTES and Path(parent).is_dir()
    return Path(mkdtemp(prefix=SCRATCH_PREFIX, dir=parent if is_usable else "/tmp"))
