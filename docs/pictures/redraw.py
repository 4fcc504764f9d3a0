"""Redraw the tutorial's pictures, by running its Python blocks in this folder."""

import re
from contextlib import chdir
from pathlib import Path

FOLDER = Path(__file__).resolve().parent


def main() -> None:
    page = (FOLDER.parent / "tutorial.md").read_text(encoding="utf-8")
    namespace = {"__name__": "__main__"}
    with chdir(FOLDER):
        for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
            exec(block, namespace)


if __name__ == "__main__":
    main()
