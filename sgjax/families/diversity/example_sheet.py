"""A sheet of complex-OOD scenes, each with its question, its answer and one run's prediction."""

import json

import jax
import numpy as np

from sgjax.analysis import plots
from sgjax.analysis.lines import show_value
from sgjax.analysis.section import Section
from sgjax.families.diversity import rendering
from sgjax.families.diversity.scenes import Scene
from sgjax.store.tables import Tables

_COLUMNS = 3
_WIDTH = 384
_ROOM = 10


def section(tables: Tables, named: list[str]) -> Section:
    examples = tables.rows_of("examples", tables.results, *named, "seed")
    if examples.empty:
        return Section("", figure_name="examples")
    run = examples.iloc[0]
    examples = examples[examples.run_id == run.run_id].drop_duplicates(["question", "objects"])
    rows = -(-len(examples) // _COLUMNS)
    figure = plots.panels(1.4 * rows, _COLUMNS)
    render = jax.jit(rendering.render, static_argnums=1)
    for place, example in enumerate(examples.itertuples(), 1):
        axes = figure.add_subplot(rows, _COLUMNS, place, xticks=[], yticks=[])
        axes.imshow(np.clip(render(_scene(example.objects), _WIDTH)[0], 0, 1))
        plots.name_panel(axes, f"{example.question.capitalize()}?", _COLUMNS)
        verdict = "right" if example.answer == example.prediction else "wrong"
        axes.set_xlabel(f"Answer: {example.answer}\nPredicted: {example.prediction} ({verdict})")
    about = ", ".join(f"{name}={show_value(run[name])}" for name in (*named, "seed"))
    text = (
        f"The first complex-OOD questions of the run with {about}. The regions and rendered "
        "encodings start from such pictures, at a lower resolution."
    )
    return Section("Examples", text, (), "examples", figure)


def _scene(objects: str) -> Scene:
    """Builds a scene from rows of four values, x, y and rotation, padded to compile once."""
    rows = np.array(json.loads(objects), np.float32)
    padded = rows[np.minimum(np.arange(_ROOM), len(rows) - 1)]
    columns = (
        padded[:, :4].astype(int),
        padded[:, 4:6],
        padded[:, 6],
        np.arange(_ROOM) < len(rows),
    )
    return Scene(*map(jax.numpy.asarray, columns))
