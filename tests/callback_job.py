"""A job that records what a framework's callback reports in this process."""

import json

import pytest

from orchestrator.base.metrics import convert_metrics
from orchestrator.tasks.script_task.reports import drop_epoch_key
from orchestrator.tasks.script_task.runtime import callback_reports, channel


class AbortError(Exception):
    pass


class RecordingJob:
    def __init__(self, directory):
        self.directory = directory
        self.reports = []  # (epoch, metrics); the epoch is None unless the report is an evaluation
        self.exit_handlers = []
        self.settings = {"test_metrics": [], "is_test": False, "resumes": False}

    def configure(self, **settings):
        self.settings |= settings
        (self.directory / channel.SETTINGS_FILE).write_text(json.dumps(self.settings))
        channel.read_settings.cache_clear()

    def record_report(self, metrics, epoch=None):
        self.reports.append((epoch, convert_metrics(drop_epoch_key(metrics), "test")))

    def restart_script(self):
        self.reports.clear()
        (self.directory / callback_reports.PROGRESS_FILE).unlink()

    def exit_script(self):
        for handler in self.exit_handlers:
            handler()

    @property
    def evaluations(self):
        return {epoch: metrics for epoch, metrics in self.reports if epoch is not None}

    @property
    def epochs(self):
        return [epoch for epoch, _ in self.reports if epoch is not None]

    @property
    def other_reports(self):
        return [metrics for epoch, metrics in self.reports if epoch is None]


def raise_abort_error(abort):
    raise AbortError(abort)


@pytest.fixture(name="job")
def create_job(tmp_path, monkeypatch, objective):
    job = RecordingJob(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(channel.CHANNEL_VARIABLE, str(tmp_path))
    monkeypatch.setattr(channel, "send_message", raise_abort_error)
    monkeypatch.setattr(callback_reports, "log", job.record_report)
    monkeypatch.setattr(callback_reports, "register", job.exit_handlers.append)
    monkeypatch.setattr(callback_reports, "_hint", "")
    monkeypatch.setattr(callback_reports, "_deferred_evaluations", [])
    monkeypatch.setattr("multiprocessing.parent_process", lambda: None)
    monkeypatch.delattr("sys.last_value", raising=False)  # pytest sets it when a test fails
    channel.get_channel_directory.cache_clear()
    job.configure(objective=objective)
    yield job
    channel.get_channel_directory.cache_clear()
    channel.read_settings.cache_clear()
