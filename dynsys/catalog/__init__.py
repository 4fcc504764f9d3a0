"""The built-in optimizers, losses and maps: nothing but definitions, registered on import."""

from dataclasses import replace

from dynsys.catalog import libraries, losses, maps, optimizers, recent
from dynsys.model.definitions import Definition
from dynsys.model.registry import register, spelling

DEFINITIONS = {
    spelling(name): replace(thing, name=spelling(name))
    for module in (optimizers, recent, libraries, losses, maps)
    for name, thing in vars(module).items()
    if isinstance(thing, Definition)
}

for _definition in DEFINITIONS.values():
    register(_definition)
