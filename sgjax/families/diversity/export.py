"""Writes the data of a sweep in CLEVR's format, with images."""

import functools
import io
import json
from typing import Any

import jax
import numpy as np
import pandas as pd
from etils import epath
from tqdm import tqdm

from sgjax import files
from sgjax.arrays import Array, take
from sgjax.config import grid
from sgjax.engine.task import data_key, seed_of_data
from sgjax.families import load
from sgjax.families.diversity import records, rendering
from sgjax.families.diversity.attributes import ANSWERS, RELATIONS, TYPES, VALUES
from sgjax.families.diversity.forms import WORDS
from sgjax.families.diversity.scenes import DIRECTIONS, Scene
from sgjax.families.diversity.settings import DiversitySettings
from sgjax.families.diversity.splits import Split
from sgjax.families.diversity.task import DiversityTask

_SHAPING = ("pair", "diversity", "hold_out", "train_size", "test_size", "max_objects", "groups")


def export_data(
    directory: epath.PathLike, *, preset: str = "quick", **settings: Any
) -> pd.DataFrame:
    """Writes scenes/, questions/ and images/ into a folder for each data condition and seed.

    They hold the five splits that `sgjax.sweep("diversity", ...)` uses, given the same arguments.
    Returns a row for each folder and split.
    """
    root = files.as_directory(directory, "export_data")
    rows = []
    # Only the rendered encoding keeps --image_size, and no encoding changes the scenes.
    runs = grid.expand(load("diversity"), preset, {**settings, "encoding": "rendered"})
    for condition in dict.fromkeys(_data_condition(run.settings) for run in runs):
        folder = root / _folder_name(condition)
        task = DiversityTask(condition, None, DiversityTask(condition).prepare())
        for name, split in jax.device_get(jax.jit(task.data)(data_key(condition)).splits).items():
            counts = _write_split(folder, name, split, condition.picture_width)
            rows.append({"folder": str(folder), "split": name, **counts})
    return pd.DataFrame(rows)


def _data_condition(settings: Any) -> DiversitySettings:
    shaping = {name: getattr(settings, name) for name in (*_SHAPING, "image_size")}
    seed = seed_of_data(settings)
    return DiversitySettings(seed=seed, encoding="rendered", **shaping)


def _folder_name(s: DiversitySettings) -> str:
    kept = "" if s.hold_out else "-not_held_out"
    return f"{s.pair}{kept}-D{s.diversity}-objects{s.max_objects}-n{s.train_size}-seed{s.seed}"


def _write_split(folder: epath.Path, name: str, split: Split, width: int) -> dict[str, int]:
    from matplotlib.image import imsave  # Slow to import, and only an export needs it.

    def about(index: int) -> dict[str, Any]:
        image = f"CLEVR_{name}_{index:06d}.png"
        return {"split": name, "image_index": index, "image_filename": image}

    asked = take(split.questions, split.questions.real)
    used, images = np.unique(asked.scene, return_inverse=True)
    scenes = []
    for index, row in enumerate(tqdm(used, name, unit=" images", leave=False, disable=None)):
        scene = Scene(*(column[row] for column in split.scenes))
        pixels, *geometry = jax.device_get(_look(scene, width))
        picture = io.BytesIO()
        imsave(picture, pixels.clip(0, 1), format="png")
        path = folder / "images" / name / about(index)["image_filename"]
        files.write_unless_different(path, picture.getvalue())
        scenes.append(about(index) | _scene_record(scene, width, *geometry))
    questions = [
        about(int(images[index]))
        | {
            "question_index": index,
            "question_family_index": int(asked.family[index]),
            "question": WORDS.decode(asked.text[index, 1:]).capitalize() + "?",
            "answer": ANSWERS[asked.answer[index]],
            "program": records.program_record(asked.program[index].tolist()),
        }
        for index in range(len(images))
    ]
    for kind, entries in (("scenes", scenes), ("questions", questions)):
        content = json.dumps({"info": {"split": name, "created_by": "sgjax"}, kind: entries})
        files.write_unless_different(folder / kind / f"CLEVR_{name}_{kind}.json", content)
    return {"scenes": len(scenes), "questions": len(questions)}


@functools.partial(jax.jit, static_argnames="width")
def _look(scene: Scene, width: int) -> tuple[jax.Array, ...]:
    return (
        rendering.render(scene, width)[0],
        rendering.projected(scene),
        scene.radius,
        scene.related(),
    )


def _scene_record(
    scene: Scene, width: int, centres: Array, radii: Array, related: Array
) -> dict[str, object]:
    members = np.flatnonzero(scene.present)
    scale = width / rendering.CLEVR_WIDTH
    objects = [
        {
            **{name: VALUES[value] for name, value in zip(TYPES, scene.values[i], strict=True)},
            "3d_coords": [*scene.position[i].tolist(), round(float(radii[i]), 2)],
            "pixel_coords": [*(int(v * scale) for v in centres[i, :2]), float(centres[i, 2])],
            "rotation": float(scene.rotation[i]),
        }
        for i in members
    ]
    return {
        "objects": objects,
        "directions": {r: [*DIRECTIONS[n].tolist(), 0.0] for n, r in enumerate(RELATIONS)},
        "relationships": {
            relation: [np.flatnonzero(related[n, i]).tolist() for i in members]
            for n, relation in enumerate(RELATIONS)
        },
    }
