"""Parses Python source, with a fallback for syntax that only a later Python release accepts."""

import ast
import io
import tokenize
from collections.abc import Iterator
from contextlib import suppress

IGNORED_TOKENS = (tokenize.COMMENT, tokenize.NL)
LAYOUT_TOKENS = (tokenize.NEWLINE, tokenize.INDENT, tokenize.DEDENT, tokenize.ENDMARKER)


def parse_source(source: str) -> ast.Module:
    """Return the syntax tree of `source`, or a substitute if it has a syntax error.

    The substitute holds the import statements, and one assignment of all tokens. Its fingerprint therefore
    changes with any edit except to comments and spacing.
    """
    with suppress(SyntaxError):
        return ast.parse(source)
    tokens = list(_read_tokens(source))
    return ast.Module([*_find_imports(tokens), *ast.parse(f"tokens = {tokens!r}").body], [])


def _read_tokens(source: str) -> Iterator[str]:
    try:
        for token in tokenize.generate_tokens(io.StringIO(source).readline):
            if token.type in LAYOUT_TOKENS:
                yield f"<{tokenize.tok_name[token.type]}>"
            elif token.type not in IGNORED_TOKENS:
                yield token.string
    except tokenize.TokenError, SyntaxError:
        yield source


def _find_imports(tokens: list[str]) -> Iterator[ast.stmt]:
    start_index = None
    for index, token in enumerate(tokens):
        if start_index is None and token in ("from", "import"):
            start_index = index
        elif start_index is not None and token in ("<NEWLINE>", ";"):
            with suppress(SyntaxError):  # `yield from` and `raise ... from`
                yield from ast.parse(" ".join(tokens[start_index:index])).body
            start_index = None
