"""Imported at start-up by every Python process that a job starts, in order to record its inputs."""

from orchestrator.provenance.runtime.input_hooks import record_inherited_job

record_inherited_job()
