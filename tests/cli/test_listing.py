import json
import re

import pytest
import xarray as xr

import dynsys
from dynsys.model import registry


def test_one_analysis_has_a_line_for_each_option(cli):
    listed = cli("list orbits").stdout
    assert "The cycles whose prime period divides" in listed
    assert re.search(r"^ +period=4 +The prime periods that are sought divide this\.$", listed, re.M)
    assert re.search(r"^ +guess +Look only near this state\.$", listed, re.M)
    assert not re.search(r"Args:|>>>|system", listed)


@pytest.mark.parametrize("line", ["list", "list analyses"])
def test_many_are_listed_briefly(cli, line):
    listed = cli(line).stdout
    assert "period=4, box, guess" in listed
    assert not re.search(r"Args:|>>>|Look only near", listed)


def test_json_has_each_options_meaning(cli):
    analyses = json.loads(cli("list analyses --json").stdout)["analyses"]
    assert analyses["orbits"]["description"].endswith("with multipliers and proofs.")
    assert analyses["certificate"]["parameters"]["search"] == {
        "default": "False",
        "range": None,
        "meaning": "Look for a higher cutoff by semidefinite programming, and for the limit of "
        "such proofs.",
    }
    assert list(analyses["orbits"]["parameters"]) == list(dynsys.orbits.options)


def test_parameters_without_meanings_share_a_line(cli):
    assert re.search(r"a=1\.4.*, b=0\.3", cli("list henon").stdout)


def test_a_users_docstring_may_have_types_gaps_and_other_sections(cli, monkeypatch):
    for kind in ("analysis", registry.USERS_OWN):
        monkeypatch.setitem(registry._registered, kind, dict(registry._registered[kind]))

    @dynsys.analysis
    def drift(system, *, steps=5, lag=2):
        """How far it goes.

        A second paragraph.

        Args:
            steps (int): How many to take, as in
                this: 5.

        Returns:
            lag: Not an option's meaning.
        """
        return xr.Dataset()

    assert [" ".join(line.split()) for line in cli("list drift").stdout.strip().splitlines()] == [
        "Analyses",
        "drift How far it goes.",
        "A second paragraph.",
        "steps=5 How many to take, as in this: 5.",
        "lag=2",
    ]
