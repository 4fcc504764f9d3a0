"""A system's parameters: which there are, how users may spell them, and their values."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from dynsys.model.definitions import REQUIRED, Definition, Origin, Variable
from dynsys.model.errors import InputError, unknown
from dynsys.model.network import Network
from dynsys.model.noise import SETTINGS
from dynsys.model.values import exact_array, tidy

LOSS = "loss."
DATA = LOSS + "data"
# Other spellings of a parameter. One counts only where no parameter has that name itself.
ALIASES = {
    "eta": ("lr", "learning_rate", "η"),
    "beta1": ("b1", "beta_1", "β1", "momentum", "beta"),
    "beta2": ("b2", "beta_2", "β2"),
    "eps": ("epsilon", "ε"),
    "weight_decay": ("wd",),
    "curvature": ("spectrum", "matrix"),
    "center": ("centre",),
}
# An imported optimizer keeps its library's names, which ours then stand for.
SYNONYMS = (
    ("eta", "η", "lr", "learning_rate"),
    ("beta1", "beta_1", "β1", "b1"),
    ("beta2", "beta_2", "β2", "b2"),
    ("beta3", "beta_3", "β3", "b3"),
    ("eps", "ε", "epsilon"),
)
RMSPROP_ALIASES = ("alpha", "decay")  # of beta2; other optimizers mean other things by them


def declarations(definition: Definition, loss: Definition | Network | None) -> dict[str, Variable]:
    return {
        **definition.parameters,
        **loss_variables(loss),
        **noise_variables(definition.parameters, loss),
    }


def loss_variables(loss: Definition | Network | None) -> dict[str, Variable]:
    if not isinstance(loss, Definition):
        return {}
    own = {**loss.parameters, **({"data": loss.data} if loss.data else {})}
    return {LOSS + name: variable for name, variable in own.items()}


def noise_variables(own: Collection[str], loss: Definition | Network | None) -> dict[str, Variable]:
    """Those of noise whose names neither a rule with these parameters nor the loss has taken."""
    taken = {*own, *(loss.parameters if isinstance(loss, Definition) else ())}
    return {name: variable for name, variable in SETTINGS.items() if name not in taken}


def arguments(values: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """The rule's parameters (prefix "") or the loss's (prefix `LOSS`), by their own names."""
    return {
        name.removeprefix(prefix): value
        for name, value in values.items()
        if name.startswith(LOSS) == bool(prefix)
    }


def values_of(given: Mapping[str, Any], variables: Mapping[str, Variable], rule: str) -> dict:
    """Each parameter's value, given or by default."""
    values = read_values(given, variables, rule)
    optional = {k for k, v in variables.items() if v.form == "data" or v is SETTINGS.get(k)}
    variables = {k: v for k, v in variables.items() if k in values or k not in optional}
    for name, variable in variables.items():
        if name not in values and variable.default is REQUIRED:
            raise InputError(f"{name} has no default; give it a value")
        if name not in values:
            values[name] = None if variable.default is None else variable.read(variable.default)
    return {name: values[name] for name in variables}


def read_values(
    given: Mapping[str, Any], variables: Mapping[str, Variable], rule: str
) -> dict[str, Any]:
    return {
        key: variables[key].read(value, is_list=name.endswith("spectrum"))
        for key, (name, value) in _named(given, variables, rule).items()
    }


def _named(
    given: Mapping[str, Any], keys: Collection[str], rule: str
) -> dict[str, tuple[str, Any]]:
    """Each value with its name as it was spelt, under the key that is meant."""
    pairs = list(given.items())
    if "betas" in given and "betas" not in keys:
        betas = exact_array(given["betas"], "betas")
        if betas.shape not in ((2,), (3,)):
            raise InputError("betas must be two numbers, as in (0.9, 0.999)")
        pairs = [pair for pair in pairs if pair[0] != "betas"]
        pairs += zip(("beta1", "beta2", "beta3"), betas)
    named: dict[str, tuple[str, Any]] = {}
    for name, value in pairs:
        key = resolved(name, keys, rule)
        if key in named:
            raise InputError(f"{key} is given twice, once as {name}")
        named[key] = (name, value)
    return named


def resolved(name: str, variables: Collection[str], rule: str) -> str:
    folded = tidy(str(name)).lower().replace("-", "_")
    prefix, bare = (LOSS, folded[len(LOSS) :]) if folded.startswith(LOSS) else ("", folded)
    meanings = [prefix + target for target, others in ALIASES.items() if bare in others]
    if folded in RMSPROP_ALIASES and "rmsprop" in re.sub("[^a-z]", "", rule.lower()):
        meanings.append("beta2")
    meanings += [other for group in SYNONYMS if folded in group for other in group]
    for spelling in (name, folded, *meanings):
        # The rule's own parameter comes first: the loss's can always be had as loss.NAME.
        for key in (spelling, f"{LOSS}{spelling}"):
            if key in variables:
                return key
    same_letters = [key for key in variables if key.lower() in (folded, LOSS + folded)]
    if len(same_letters) == 1:
        return same_letters[0]
    known = [key.removeprefix(LOSS) for key in variables]
    if folded in RMSPROP_ALIASES and "beta2" in variables:
        raise InputError(
            f"{name} means beta2 only for RMSprop; write the one that you mean: {', '.join(known)}"
        )
    raise unknown("parameter", name, known)


def own_arguments(
    origin: Origin, loss: Definition | Network | None, given: Mapping[str, Any]
) -> tuple[Origin, dict[str, Any]]:
    """The library's optimizer with those of the values that are its own; and the others."""
    of_loss = loss_variables(loss) | noise_variables(origin.keywords, loss)
    named = _named(given, [*origin.keywords, *of_loss], "")
    own = {key: value for key, (_, value) in named.items() if key not in of_loss}
    return origin.given(own), dict(pair for key, pair in named.items() if key in of_loss)


def are_numbers(changes: Mapping[str, Any], variables: Mapping[str, Variable], rule: str) -> bool:
    """Whether each is known here, and is no setting."""
    try:
        return all(variables[key].form != "setting" for key in _named(changes, variables, rule))
    except InputError:
        return False


def data_sources(loss: Definition | Network | None) -> set[str]:
    """The keys of the parameters that decide a loss's rows."""
    declared = loss.data if isinstance(loss, Definition) else None
    return {DATA, *(LOSS + name for name in declared.made_from)} if declared else set()
