"""What a notebook shows of a system and of findings."""

import dynsys


def test_a_system_shows_its_rule_and_parameters():
    page = dynsys.system("adam", beta1="1/3", curvature=list(range(1, 100)))._repr_html_()
    assert "<th>beta1</th><td>1/3</td>" in page and "def adam(" in page and "99 entries" in page


def test_findings_show_as_sentences_and_markup_stays_text():
    @dynsys.discrete_map(x=0.5)
    def marked(x, *, note="<script>"):
        return 0.5 * x * (x < 1)

    system = dynsys.system(marked)
    assert "<script>" not in system._repr_html_() and "x &lt; 1" in system._repr_html_()
    page = dynsys.findings(dynsys.stability(dynsys.system("gd"), steps=5))._repr_html_()
    assert ">proved</span>The frozen map is Schur stable for 0 &lt; S" in page
    assert "<b>" not in dynsys.observed("<b>")._repr_html_()
