"""Checking every claim, as one result."""

import zlib
from collections.abc import Iterator

import numpy as np
import xarray as xr

from dynsys.model.findings import Finding
from dynsys.model.presentation import Presentation
from dynsys.model.provenance import provenance
from dynsys.model.system import system
from dynsys.model.wording import plural
from dynsys.paper import beyond  # noqa: F401  (adds its claims after the paper's)
from dynsys.paper.claims import CLAIMS, Claim
from dynsys.progress import progress, stage
from dynsys.toolkit.datasets import described, texts

FAILURES = (ValueError, LookupError, ArithmeticError)  # what a wrong rule can lead a check into


REPRODUCTION = Presentation(name="reproduce")


@stage("reproduce")
def check_claims() -> xr.Dataset:
    """The statement, method, outcome and expected outcome of each claim."""
    rows = []
    with progress("claims", len(CLAIMS)) as advance:
        for claim in CLAIMS:
            rows.append((claim.statement, *_check(claim), claim.expected))
            advance(1)
    meanings = {
        "statement": "what is claimed",
        "method": "proved, or observed, and for which cases",
        "outcome": "holds, refuted, fails or error",
        "expected": "what it should be",
    }
    variables = {
        name: texts(meaning, column, "claim")
        for (name, meaning), column in zip(meanings.items(), zip(*rows))
    }
    attributes = provenance("reproduce", system("adam"), {}) | {"parameters": "{}", "start": "{}"}
    variables["proves"] = described(
        "whether its check is a proof", [claim.proves for claim in CLAIMS], "claim"
    )
    names = [claim.name for claim in CLAIMS]
    return REPRODUCTION.summarised(xr.Dataset(variables, {"claim": names}, attributes))


def _check(claim: Claim) -> tuple[str, str]:
    try:
        with np.errstate(all="ignore"):
            verdicts = [
                bool(verdict)
                for verdict in claim.check(np.random.default_rng(zlib.crc32(claim.name.encode())))
            ]
    except FAILURES as error:
        return f"stopped: {error}", "error"
    cases = "all parameters" if claim.is_for_all else plural(len(verdicts), "case")
    method = f"{'proved for' if claim.proves else 'observed on'} {cases}"
    if verdicts and all(verdicts):
        return method, "holds"
    return method, "refuted" if verdicts and claim.expected == "refuted" else "fails"


@REPRODUCTION.summary
def _summary(result: xr.Dataset) -> Iterator[Finding]:
    for row in result.to_dataframe().itertuples():
        basis = "proved" if row.proves else "observed"
        if row.outcome != row.expected:
            basis = "note"
        yield Finding(basis, f"{row.Index}: {row.outcome} ({row.method}). {row.statement}")
