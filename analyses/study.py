"""Which optimizers a study can load, and where its dataset, picture and table go."""

import importlib
import time
import warnings
from pathlib import Path

import dynsys


def available(names):
    """Those whose library loads. timm, for one, may be installed without its torchvision."""
    for module in dict.fromkeys(name.partition(":")[0] for name in names if ":" in name):
        try:
            importlib.import_module(module)
        except Exception as error:  # a library that does not match its PyTorch raises any kind
            warnings.warn(f"{module} is left out, as it does not load: {error}", stacklevel=2)
            names = [name for name in names if not name.startswith(f"{module}:")]
    return names


def rewrite_table(page, names, new):
    """Give the table that ends a page a row for each name. Failing a new row, the old stays."""
    opening, rule, old = page.read_text(encoding="utf-8").rpartition("| --- |\n")
    rows = {row.split("`")[1]: row for row in (old + new).splitlines(keepends=True)}
    page.write_text(opening + rule + "".join(rows.get(name, "") for name in names), "utf-8")


def publish(study, script, **size):
    """Run a study, and store what it returns in a new folder under results/."""
    dataset, figure = study(**size)
    name = Path(script).stem
    folder = Path("results") / f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    dynsys.save(dataset, folder / f"{name}.nc")
    figure.savefig(folder / f"{name}.png")
    print(folder)
    return folder
