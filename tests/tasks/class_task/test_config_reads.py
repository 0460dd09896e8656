from textwrap import indent

import pytest

from orchestrator.provenance.code_snapshot import SourceModule, TaskCode
from orchestrator.tasks.class_task.config_reads import find_read_paths, find_unread_keys

CONFIG = {"lr": 0.1, "model": {"width": 8, "dropuot": 0.5}}
ALL_KEYS = ["lr", "model.width", "model.dropuot"]


def list_unread_keys(source):
    module = SourceModule(path="task.py", source=source, locations=None, is_fingerprinted=True)
    code = TaskCode(modules={"task": module}, imports=[], module="task", qualname="Task")
    return find_unread_keys(CONFIG, find_read_paths(code))


def build_source(body, header="", bases=""):
    return f"{header}\nclass Task({bases}):\n  def __init__(self, config, context):\n{indent(body, '    ')}"


@pytest.mark.parametrize(
    ("body", "header", "expected"),
    [
        ("pass", "", ALL_KEYS),
        ("config['lr'], config['model']['width'], config['model'].get('dropout')", "", ["model.dropuot"]),
        ("Net(**config['model'])", "", ["lr"]),
        ("self.c, n = config, 1\nself.c['lr']", "", ALL_KEYS[1:]),
        ("m = config.get('model', {})\nm['width']", "", ["lr", "model.dropuot"]),
        ("'lr' in config", "", ALL_KEYS[1:]),
        ("config['width'], config['lr']", "", ALL_KEYS[1:]),
        ("build(1, config['model'])", "def build(n, c): c['width']", ["lr", "model.dropuot"]),
        ("build(c=config)", "def build(*, c): c['lr']", ALL_KEYS[1:]),
        (
            "Net(config)",
            "class Net(nn.Module):\n def __init__(s, c): s.c = c\n def f(s): s.c['lr']",
            ALL_KEYS[1:],
        ),
        ("while config: config = config['model']", "", []),
    ],
)
def test_keys_that_source_cannot_read_are_listed(body, header, expected):
    assert list_unread_keys(build_source(body, header)) == expected


@pytest.mark.parametrize(
    ("body", "header", "bases"),
    [
        ("SVC(**config)", "", ""),
        ("OmegaConf.create(config)", "", ""),
        ("config[context.objective]", "", ""),
        ("for key, value in config.items(): pass", "", ""),
        ("xgboost.train(config)", "def train(c): pass", ""),
        ("train(config)", "from lightgbm import train\nclass A:\n def train(c): pass", ""),
        ("build(config)", "@cache\ndef build(c): pass", ""),
        ("build(config)", "def build(*values): pass", ""),
        ("Net(identity(config))", "def identity(c): return c", ""),
        ("global CONFIG\nCONFIG = config", "", ""),
        ("self.__dict__.update(locals())", "", ""),
        ("self.config = config\nNet(getattr(self, 'config'))", "", ""),
        ("self.params = config", "from library import Trainer", "Trainer"),
        ("super().__init__(config, context)", "from library import Trainer", "Trainer"),
        ("trainer = Trainer()\ntrainer.params = config", "", ""),
        ("options = [config]", "", ""),
        ("Net(config | {})", "", ""),
    ],
)
def test_config_that_escapes_analysis_has_no_unread_key(body, header, bases):
    assert list_unread_keys(build_source(body, header, bases)) == []


def test_reads_of_base_class_and_hooks_count():
    header = "class Base:\n def __init__(self, c, x): self.c = c\n def f(self): self.c['lr']"
    source = build_source("super().__init__(config, context)", header, "Base")
    source += "\n  @staticmethod\n  def prepare(settings, cache): settings['model']['width']"
    assert list_unread_keys(source) == ["model.dropuot"]
