"""Splits CLEVR's official scene and question files by a held-out pair."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd
from etils import epath

from sgjax import files
from sgjax.errors import UsageError
from sgjax.families.diversity import records
from sgjax.families.diversity.attributes import Pair

# By whether the scene shows the pair, and whether the question mentions it.
_PARTS = {
    (False, False): "iid",
    (True, True): "ood",
    (True, False): "mixed",
    (False, True): "mixed",
}
_MOST_BYTES = 2**31


def split_clevr(
    scenes: epath.PathLike, questions: epath.PathLike, pair: str, out: epath.PathLike
) -> pd.DataFrame:
    """Writes <out>/<pair>/<part>_scenes.json and <part>_questions.json, with records unchanged.

    In `iid`, neither scene nor question has the pair; in `ood` both do; `mixed` is the rest.
    Returns each part's numbers of scenes and questions.
    """
    held_out = Pair.named(pair)
    scene_file = _read(scenes, "scenes")
    question_file = _read(questions, "questions")
    by_index = {}
    shows = {}
    for place, scene in enumerate(scene_file["scenes"]):
        with _wrap_user_errors(scenes, "scene", place):
            values = records.read_objects(scene).tolist()
            index = scene.get("image_index", place)
            if not isinstance(index, int) or index in by_index:
                raise UsageError("Its image_index is no number of its own. Number every scene.")
            by_index[index] = scene
            shows[index] = any({*held_out} <= {*own} for own in values)
    parts: dict[str, list[Any]] = {name: [] for name in _PARTS.values()}
    for place, question in enumerate(question_file["questions"]):
        with _wrap_user_errors(questions, "question", place):
            index = _scene_of(question, by_index)
            chains = records.slots(*records.read_program(question["program"]))
            parts[_PARTS[shows[index], any({*held_out} <= own for own in chains)]].append(question)
    folder = files.as_directory(out, "export_data") / held_out.name
    rows = []
    for name, asked in parts.items():
        used = [by_index[index] for index in sorted({own["image_index"] for own in asked})]
        for kind, file, own in (("scenes", scene_file, used), ("questions", question_file, asked)):
            files.write_unless_different(
                folder / f"{name}_{kind}.json", json.dumps({**file, kind: own})
            )
        rows.append(
            {"folder": str(folder), "part": name, "scenes": len(used), "questions": len(asked)}
        )
    return pd.DataFrame(rows)


def _scene_of(question: Any, scenes: Mapping[int, Any]) -> int:
    if not isinstance(question, dict) or "program" not in question:
        raise UsageError("It has no program. CLEVR's test questions have none: use train or val.")
    index = question.get("image_index")
    image = question.get("image_filename")
    scene = scenes.get(index) if isinstance(index, int) else None
    if scene is None or (image and scene.get("image_filename", image) != image):
        raise UsageError("Its image is not among the scenes. Give both files of one CLEVR split.")
    return question["image_index"]


def _read(name: epath.PathLike, kind: str) -> dict[str, Any]:
    path = files.as_path(name)
    hint = f"Give a file such as CLEVR_val_{kind}.json."
    if not path.exists() or path.is_dir():
        raise UsageError(f"{path} is no file. Check the path to CLEVR's {kind}.")
    if files.size(path) > _MOST_BYTES:
        raise UsageError(f"{path} has over {_MOST_BYTES // 2**30} GiB, the limit. Split it first.")
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not JSON ({error}). {hint}") from None
    if not isinstance(content, dict) or not isinstance(content.get(kind), list):
        raise UsageError(f"{path} has no list of `{kind}`. {hint}")
    return content


@contextlib.contextmanager
def _wrap_user_errors(path: epath.PathLike, kind: str, place: int) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{path}, {kind} {place}: {error}") from None
