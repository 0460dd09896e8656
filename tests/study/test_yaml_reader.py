import json
import math

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import InputError
from orchestrator.study.yaml_reader import parse_yaml, read_file


def parse_text(text):
    return parse_yaml(text, lambda line_number: f"s.yaml:{line_number}").to_python()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *[("1e-3", 0.001), ("3E4", 30000.0), (".5", 0.5), ("-.inf", -math.inf), ("010", 10), ("0o17", 15)],
        *[("0x1F", 31), ("no", "no"), ("on", "on"), ("True", True), ("~", None), ("1:30", "1:30")],
        *[
            ("2020-01-01", "2020-01-01"),
            ("'1e-3'", "1e-3"),
            ("!!str 5", "5"),
            ("!!float 5", 5.0),
            ("1_0", "1_0"),
        ],
    ],
)
def test_scalars_follow_yaml_1_2(text, expected):
    actual = parse_text(f"key: {text}")["key"]
    assert actual == expected and type(actual) is type(expected)


def test_merge_key_inherits_anchored_entries():
    assert parse_text("a: &a {x: 1, y: 2}\nb: {y: 3, <<: *a}")["b"] == {"x": 1, "y": 3}


@pytest.mark.parametrize(
    ("text", "expected_pattern"),
    [
        ("a: 1\nb: 2\na: 3", r"s.yaml:3: duplicate key 'a' \(first defined at s.yaml:1\)"),
        ("a:\n\tb: 1", r"s.yaml:2: .*spaces, not tabs"),
        ("a: [1, 2\nb: 3", r"s.yaml:2: invalid YAML.*starts on line 1"),
        ("a: !!python/object/apply:os.getcwd []", r"s.yaml:1: unsupported tag .*os.getcwd"),
        ("a: &a [*a]", r"undefined alias \*a"),
        ("a: 1\n---\nb: 2", r"s.yaml:2: a second YAML document"),
        ("[" * 5000, r"nesting depth exceeds the limit of 40"),
        (b"a: 1\nb: caf\xe9\n", r"s.yaml:2: invalid UTF-8"),
    ],
)
def test_invalid_yaml_error_includes_line_and_message(text, expected_pattern):
    with pytest.raises(InputError, match=expected_pattern):
        parse_text(text)


def test_limits_apply_after_alias_expansion():
    wide_yaml = "a0: &a0 [x, x]\n" + "".join(
        f"a{index}: &a{index} [*a{index - 1}, *a{index - 1}]\n" for index in range(1, 30)
    )
    deep_yaml = "a0: &a0 [x]\n" + "".join(f"a{index}: &a{index} [*a{index - 1}]\n" for index in range(1, 60))
    for text, expected_limit in ((wide_yaml, "100,000 values"), (deep_yaml, "40 levels")):
        with pytest.raises(InputError, match=expected_limit):
            parse_text(text)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_read_file_accepts_bom_and_crlf(tmp_path, encoding):
    (tmp_path / "s.yaml").write_text("name: é\r\nepochs: 2\r\n", encoding=encoding)
    assert read_file(tmp_path / "s.yaml").to_python() == {"name": "é", "epochs": 2}


STRINGS = st.text("abc xyz_.-:#é", min_size=1).filter(lambda text: text.strip(" .-_"))
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | STRINGS,
    lambda children: st.lists(children, max_size=4) | st.dictionaries(STRINGS, children, max_size=4),
)


@given(JSON_VALUES)
def test_parser_round_trips_json_and_pyyaml_output(data):
    assert parse_text(json.dumps(data, ensure_ascii=False)) == data
    assert parse_text(yaml.safe_dump(data)) == data


@pytest.mark.parametrize(
    ("text", "expected_hint"),
    [
        ("a:\xa01\nb: 2\n", "Line 1 contains a no-break space"),
        ("```yaml\na: 1\n```", "Remove the Markdown code fences"),
    ],
)
def test_syntax_error_includes_hint_if_text_is_pasted_from_web_page(text, expected_hint):
    with pytest.raises(InputError, match=expected_hint):
        parse_yaml(text.encode(), str)
