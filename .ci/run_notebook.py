"""Executes the Colab notebook twice on a CPU, with a temporary folder in place of Drive.

The environment needs pip, nbclient and ipykernel. The notebook itself installs sgjax into it.
"""

import importlib.metadata
import json
import tempfile
from pathlib import Path

import nbclient
import nbformat

CHECKOUT = Path(__file__).resolve().parents[1]
PARAMETERS = """
import sys
from unittest import mock

sys.modules["google.colab"] = mock.Mock()
SOURCE, OUT, PRESET = {source!r}, {out!r}, "smoke"
"""

jax_before = importlib.metadata.version("jax")
with tempfile.TemporaryDirectory() as drive:
    for _ in range(2):  # The second kernel stands for a reconnection.
        notebook = nbformat.read(CHECKOUT / "docs/colab.ipynb", as_version=4)
        code = [cell for cell in notebook.cells if cell.cell_type == "code"]
        code[0].source += PARAMETERS.format(source=str(CHECKOUT), out=f"{drive}/sweep")
        nbclient.execute(notebook, cwd=drive)
        assert "image/png" in code[-2].outputs[0].data, "The figure is not shown."
    manifest = json.loads(Path(drive, "sweep-smoke/manifest.json").read_text())
assert len(manifest["commands"]) == 1, "The second kernel trained again."
assert manifest["versions"]["jax"] == jax_before, "Installing replaced jax."
print(f"The notebook ran twice on jax {jax_before}.")
