"""sgjax's launchers. Run one as `python -m launch.NAME`, and add --help for its flags."""

import ast
import textwrap
from importlib import resources


def main() -> None:
    print(__doc__, end="\n\n")
    for file in sorted(resources.files("launch").iterdir(), key=lambda file: file.name):
        if file.name.endswith(".py") and not file.name.startswith("_"):
            # Read and not imported, since JAX takes seconds to load.
            summary = str(ast.get_docstring(ast.parse(file.read_bytes()))).splitlines()[0]
            name = f"  {file.name.removesuffix('.py'):<28}"
            print(textwrap.fill(summary, 100, initial_indent=name, subsequent_indent=" " * 30))


if __name__ == "__main__":
    main()
