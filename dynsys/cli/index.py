"""The descriptions of the built-in analyses and measures, without the wait for their libraries.

index.json is made from their signatures and docstrings by `python -m dynsys.cli.index`.
"""

import json
from pathlib import Path

from dynsys.cli.descriptions import Description, describe
from dynsys.model import registry

FILE = Path(__file__).with_suffix(".json")
Index = dict[str, dict[str, Description]]  # by kind, and then by name


def stored() -> Index:
    return json.loads(FILE.read_bytes())


def from_source() -> Index:
    import dynsys.api  # noqa: F401  (registers the built-in analyses)
    from dynsys.sweeps.measures import MEASURES

    analyses = {name: registry.registered("analysis", name) for name in registry.names("analysis")}
    return {
        "analysis": {
            name: describe(analysis)
            for name, analysis in analyses.items()
            if registry.is_built_in(analysis)
        },
        "measure": {name: describe(measure) for name, measure in MEASURES.items()},
    }


if __name__ == "__main__":
    FILE.write_bytes(f"{json.dumps(from_source(), indent=1, ensure_ascii=False)}\n".encode())
