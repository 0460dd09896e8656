"""Imported at start-up by every Python process of a script, in order to install the hooks."""

from orchestrator.provenance.runtime.input_hooks import record_inherited_job
from orchestrator.tasks.script_task.runtime import (
    file_hooks,
    output_hooks,
    parser_hooks,
    port_hooks,
    signal_hooks,
)
from orchestrator.tasks.script_task.runtime.channel import abort_run, get_channel_directory, is_in_job

# A process may outlive its job, or be started without the job's environment.
if is_in_job() and get_channel_directory().exists():
    record_inherited_job()
    for module in (output_hooks, parser_hooks, file_hooks, port_hooks, signal_hooks):
        try:
            module.install_hooks()
        except Exception as error:
            abort_run(f"cannot install {module.__name__} in the script's interpreter: {error!r}.")
