"""docstrings.py STUB OUTPUT: writes the docstrings of a type stub as the rows of a C++ table.

Editors read the stub and help() reads the compiled module, so the build copies them across.
"""

import ast
import inspect
import json
import sys
from collections.abc import Iterator
from pathlib import Path


def docstrings(body: list[ast.stmt], scope: str = "") -> Iterator[tuple[str, str]]:
    for before, node in zip([None, *body], body, strict=False):
        match before, node:
            case _, ast.FunctionDef() | ast.ClassDef() as definition:
                if text := ast.get_docstring(definition):
                    yield scope + definition.name, text
                if isinstance(definition, ast.ClassDef):
                    yield from docstrings(definition.body, f"{definition.name}.")
            case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                yield scope + name, inspect.cleandoc(text)


def main(stub: str, output: str) -> None:
    found = docstrings(ast.parse(Path(stub).read_text("utf-8")).body)
    rows = (f'{{"{name}", {json.dumps(text)}}},\n' for name, text in found)
    Path(output).write_text("".join(rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
