import json
from pathlib import Path

import pandas as pd
import pytest
from matplotlib.image import imread

from launch import attribute_diversity
from sgjax.families.diversity import execute
from tests.helpers import run_with_a_stop


@pytest.mark.slow
def test_a_sweep_reports_and_its_data_exports(capsys):
    flags = ["--preset=smoke", "--pair=cyan_cylinder", "--diversity=4"]
    pixels = ["--encoding=regions", "--encoder_steps=300"]
    run_with_a_stop(attribute_diversity.main, [*flags, *pixels, "--out=out"])
    assert pd.read_csv("out/results.csv").encoder_accuracy.item() > 0.5  # Chance is 1/16.
    assert "1 of 1 conditions have not learned" in capsys.readouterr().out
    assert {path.stem for path in Path("out/figures").iterdir()} == {"examples", "learning_curves"}

    attribute_diversity.main([*flags, "--image_size=48", "--export_data=data"])
    (folder,) = Path("data").iterdir()
    for split in ("train", "id", "minimal_id", "minimal_ood", "ood"):
        scenes, questions = (
            json.loads((folder / kind / f"CLEVR_{split}_{kind}.json").read_text())[kind]
            for kind in ("scenes", "questions")
        )
        assert len(list((folder / "images" / split).iterdir())) == len(scenes)
        for question in questions[::9]:
            scene = scenes[question["image_index"]]
            assert execute(question["program"], scene) == question["answer"]
    assert imread(folder / "images/ood" / scene["image_filename"]).shape[:2] == (32, 48)
    asked = pd.read_csv("out/examples.csv").question
    assert [f"{text}?" for text in asked] == [
        q["question"].lower() for q in questions[: len(asked)]
    ]
