"""Where a benchmark's figures go."""

import json
from collections.abc import Mapping
from pathlib import Path


def publish(figures: Mapping[str, object], path: Path | None, printed: bool = True) -> None:
    text = json.dumps(figures, indent=1) + "\n"
    if printed:
        print(text, end="")
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
