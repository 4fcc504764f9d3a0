"""The threshold, the Lyapunov function, the cone and the two-cycle, as formulas."""

import json
from collections.abc import Iterator

import xarray as xr

from dynsys.toolkit import (
    Check,
    Formula,
    Formulas,
    System,
    Table,
    Trace,
    Typeset,
    add_graph,
    analysis,
    check_claim,
    find_formulas,
    frozen_map,
    holds_values,
    limit_is_noted,
    note_limit,
    note_preconditioner,
    require_no_noise,
    setting_of,
)

from . import picture, sentences
from .variables import TOPICS, claims_in, variables_of


@analysis
def formulas(system: System) -> xr.Dataset:
    """The threshold, the Lyapunov function and its cutoff, the cone and the two-cycle, as formulas.

    Each is proved on a region of the parameters around the given ones, which `conditions` states
    in full. Other parameters may give another formula. `expression` and `conditions` are text that
    `sympy.sympify` reads.

    Args:
        system: An optimizer that has a frozen map.

    Examples:
        >>> threshold = dynsys.formulas(dynsys.system("heavy-ball")).sel(quantity="threshold")
        >>> threshold.expression.item(), threshold.conditions.item()
        ('2*(1 + beta1)/eta', '(eta > 0) & (0 <= beta1) & (beta1 < 1)')
    """
    require_no_noise(system)
    found = find_formulas(system)
    frozen = frozen_map(system)
    result = xr.Dataset(variables_of(found, frozen, setting_of(system), system.parameters))
    note_limit(result, system, frozen.period)
    note_preconditioner(result, system)
    add_graph(result, system)
    return result


formulas.summary(sentences.summary)
formulas.overview(sentences.overview, priority=0)
formulas.panels(picture.panels)


@formulas.table
def _typeset(result: xr.Dataset) -> Iterator[Table]:
    for topic, claim in claims_in(result).items():
        own = result.isel(quantity=(result["topic"] == topic).values)
        rows = [
            [name, Typeset(latex)]
            for name, latex in zip(own["quantity"].values, own["latex"].values)
        ]
        if region := Formula(claim.conditions).latex:
            rows.append(["where", Typeset(region.replace(r",\quad ", "\n"))])
        yield Table("T" + TOPICS[topic][1:], ["quantity", "formula"], rows)
    columns = [result[name].values for name in ("quantity", "expression", "conditions")]
    yield Table("As text for SymPy", ["quantity", "expression", "conditions"], list(zip(*columns)))


@formulas.key_values
def _expressions(result: xr.Dataset) -> dict[str, str]:
    return dict(zip(result["quantity"].values.tolist(), result["expression"].values.tolist()))


@formulas.checker(when=lambda result: result["proved"].any())
def _check(result: xr.Dataset, graph: Trace) -> Iterator[Check]:
    frozen = frozen_map(graph)
    yield limit_is_noted(result, graph, frozen.period, frozen.scope)
    claims = claims_in(result)
    for topic, claim in claims.items():
        holds = check_claim(result, graph, claims["threshold"], claim)
        yield Check(f"{TOPICS[topic]} holds all over its region", holds)
    reasons = dict(zip(result["missing"].values.tolist(), result["reason"].values.tolist()))
    parameters = json.loads(result.attrs["parameters"])
    due = variables_of(Formulas(claims, True, reasons), frozen, setting_of(graph), parameters)
    yield Check("its LaTeX and its values are those of the formulas", holds_values(result, due))
