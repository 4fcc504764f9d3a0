"""Where a study's dataset and picture go."""

import time
from pathlib import Path

import dynsys


def publish(study, script, **size):
    """Run a study, and store what it returns in a new folder under results/."""
    dataset, figure = study(**size)
    name = Path(script).stem
    folder = Path("results") / f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    dynsys.save(dataset, folder / f"{name}.nc")
    figure.savefig(folder / f"{name}.png")
    print(folder)
    return folder
