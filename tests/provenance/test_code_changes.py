"""Which edits of a class task's code count as changes."""

from pathlib import Path

import pytest

from tests.provenance.support import read_scores, write_files, write_task


def replace_text(name, old, new):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new))


def append_text(name, text):
    Path(name).write_text(Path(name).read_text() + text)


@pytest.mark.parametrize(
    "body",
    [
        'sys.path.append("plugins"); import late; loss = late.LOSS',
        'import runpy; loss = runpy.run_path("plugins/late.py")["LOSS"]',
        'from importlib import util\nspec = util.spec_from_file_location("x", "plugins/late.py")\n'
        "spec.loader.exec_module(late := util.module_from_spec(spec)); loss = late.LOSS",
    ],
)
def test_module_found_only_at_run_time_counts(project, run_study, body):
    write_files({"plugins/late.py": "LOSS = 1"})
    write_task(project, "class", body)
    run_study()
    write_files({"plugins/late.py": "LOSS = 1  # a comment"})
    run_study()
    write_files({"plugins/late.py": "LOSS = 2"})
    assert "code: plugins/late.py has changed" in run_study(exit_status=2).stderr


def test_source_passed_to_exec_counts(project, run_study):
    write_files({"settings.py": "LOSS = 1"})
    write_task(project, "class", 'exec(open("settings.py").read(), names := {}); loss = names["LOSS"]')
    run_study()
    write_files({"settings.py": "LOSS = 2"})
    assert "settings.py has changed" in run_study(exit_status=2).stderr


@pytest.mark.parametrize("kind", ["class", "script"])
def test_method_of_another_class_counts_although_named_like_a_hook(project, run_study, kind):
    write_files(
        {"stats.py": "class Stats:\n    def overview(self):\n        import base; return base.LOSS + 1"}
    )
    write_files({"base.py": "LOSS = 1"})
    write_task(project, kind, "import stats; loss = stats.Stats().overview()")
    run_study()
    replace_text("stats.py", "+ 1", "+ 2")
    write_files({"base.py": "LOSS = 2"})
    error = run_study(exit_status=2).stderr
    assert "stats.py has changed" in error and "base.py has changed" in error


def test_hook_counts_if_training_calls_it(project, run_study):
    write_task(project, "class", "loss = self.overview()")
    append_text("task.py", "    def overview(self): return 1\n")
    run_study()
    replace_text("task.py", "return 1", "return 2")
    assert "task.py has changed" in run_study(exit_status=2).stderr


def test_what_only_figures_hook_uses_does_not_count(project, run_study):
    write_files({"styles/theme.py": "WIDTH = 1", "title.txt": "a"})
    write_task(project, "class", "loss = 1")
    append_text(
        "task.py",
        "    def figures(self, directory):\n        sys.path.append('styles'); import theme\n"
        "        (directory / 'a.txt').write_text(open('title.txt').read() * theme.WIDTH)\n",
    )
    run_study()
    assert project.read_output("best/default/figures/a.txt") == "a"
    write_files({"styles/theme.py": "WIDTH = 2", "title.txt": "b"})
    replace_text("task.py", "a.txt", "b.txt")
    assert "nothing left to train" in run_study().stderr


def test_late_module_of_another_arm_still_counts_after_retrain(project, run_study):
    write_files({"plugins/a.py": "LOSS = 1", "plugins/b.py": "LOSS = 1"})
    body = 'import runpy; loss = runpy.run_path(f"plugins/{config[\'name\']}.py")["LOSS"]'
    write_task(project, "class", body, arms={name: {"config": {"name": name}} for name in "ab"})
    run_study()
    write_files({"plugins/a.py": "LOSS = 2"})
    run_study("--retrain", "a")
    assert read_scores(project) == [2, 1]
    write_files({"plugins/b.py": "LOSS = 3"})
    assert "plugins/b.py has changed" in run_study(exit_status=2).stderr
