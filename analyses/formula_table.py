"""The threshold of each library's optimizers as a formula. Writes docs/formula-table.md."""

from pathlib import Path

import xarray as xr
from matplotlib.figure import Figure
from study import available, publish, rewrite_table

import dynsys

PAGE = Path(__file__).parents[1] / "docs" / "formula-table.md"
LINES = Path(__file__).with_suffix(".txt").read_text(encoding="utf-8").splitlines()


def row_of(name, *settings):
    system = dynsys.system(name, **dict(setting.split("=") for setting in settings))
    decays = {decay: 0 for decay in ("weight_decay", "lambd") if decay in system.parameters}
    system = system.with_parameters(decays)
    found = dynsys.formulas(system).sel(quantity="threshold", drop=True)
    row = found[["expression", "crossing", "conditions", "proved"]].drop_attrs()
    row["scaled"] = found.threshold * float(system.parameters[system.parameter_name("lr")])
    row["p"] = dynsys.frozen_map(system).preconditioner
    return row.assign_coords(optimizer=" ".join([name, *settings]))


def study(size=None):
    installed = available(LINES[:size])
    table = xr.concat([row_of(*line.split()) for line in installed], "optimizer")
    figure = Figure((8.5, 1 + 0.17 * len(installed)), layout="constrained")
    ax = figure.subplots()
    ax.plot(table.scaled, table.optimizer, "o", color="#0072B2")
    ax.set(xlabel="learning rate × S*, at the defaults", xscale="log", ylim=(len(installed), -1))
    ax.tick_params(labelsize=8)
    ax.grid(alpha=0.2)
    return table, figure


def markdown(table):
    rows = []
    for row in table.to_dataframe().itertuples():
        formula, region = (
            dynsys.toolkit.Formula(t).plain for t in (row.expression, row.conditions)
        )
        p = f"`{row.p}`" if len(row.p) <= 70 else "long"
        basis = "" if row.proved else " (observed)"
        rows.append(f"| `{row.Index}` | `{formula}`{basis} | {row.crossing} | `{region}` | {p} |\n")
    return "".join(rows)


if __name__ == "__main__":
    rewrite_table(PAGE, LINES, markdown(dynsys.load(publish(study, __file__))))
