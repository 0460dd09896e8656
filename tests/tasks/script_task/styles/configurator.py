"""Overrides the globals of the script that executes this file with its --key=value arguments."""

import sys
from ast import literal_eval
from contextlib import suppress

for argument in sys.argv[1:]:
    assert argument.startswith("--") and "=" in argument
    key, value = argument[2:].split("=")
    if key not in globals():
        raise ValueError(f"Unknown config key: {key}")
    with suppress(SyntaxError, ValueError):
        value = literal_eval(value)
    assert type(value) is type(globals()[key])
    print(f"Overriding: {key} = {value}")
    globals()[key] = value
