"""All that an analysis needs. The built-in ones import nothing else of dynsys, so that any of them
can be copied out and changed.
"""

from dynsys.checks.cycles import Proof, are_distinct
from dynsys.checks.formulas import Claim
from dynsys.engine.arithmetic.multipliers import stability_of
from dynsys.engine.arithmetic.spectral_radius import spectral_radius
from dynsys.engine.arithmetic.wide_arrays import Wide
from dynsys.engine.frozen.cone import Cone, alignment
from dynsys.engine.frozen.edge import EDGE, EDGE_WIDTH, side_of_edge
from dynsys.engine.frozen.regimes import (
    ABOVE_EDGE,
    BELOW_EDGE,
    MAP_REGIMES,
    OPTIMIZER_REGIMES,
    map_regime,
    optimizer_regime,
)
from dynsys.engine.frozen.step_maps import changes_with_t, require_w
from dynsys.engine.frozen.threshold import CROSSINGS
from dynsys.engine.runs.bursts import Bursts, bursts_of
from dynsys.engine.runs.follow import follow, follow_states
from dynsys.engine.runs.modes import cone_coordinates
from dynsys.engine.runs.network_run import NetworkRun
from dynsys.engine.runs.run import STATUS, Run, Sharpness
from dynsys.engine.runs.stretching import Stretching, stretching
from dynsys.engine.runs.traced_run import TracedRun
from dynsys.engine.tracing.noisiness import is_noisy, require_no_noise, rule_draws
from dynsys.engine.tracing.tangents import measured_steps
from dynsys.engine.tracing.trace import Trace
from dynsys.model.analysis import Analysis, analysis
from dynsys.model.data import Data
from dynsys.model.errors import InputError, NotApplicable, blame
from dynsys.model.findings import Finding, observed, proved
from dynsys.model.noise import Noise
from dynsys.model.presentation import Check, Panel, Table
from dynsys.model.system import DEFAULT_STEPS, System
from dynsys.model.values import exact, span, truth, whole
from dynsys.model.wording import (
    at_or_through,
    bound,
    cycle_name,
    multipliers_text,
    number,
    plural,
    point_text,
    power_of_ten,
    share,
)
from dynsys.output.tables import Typeset, table_by
from dynsys.progress import progress, stage
from dynsys.searches.continuation.diagram import Diagram, follow_cycles
from dynsys.searches.cycles.listing import Cycles, find_cycles
from dynsys.searches.lyapunov.certificate import Certificate
from dynsys.searches.lyapunov.finding import find_certificate
from dynsys.searches.lyapunov.rechecking import recheck_certificate
from dynsys.searches.shooting import Shot, persistent_orbit
from dynsys.toolkit import draw
from dynsys.toolkit.datasets import (
    W,
    add_sizes,
    add_states,
    describe_cycles,
    described,
    entry_dims,
    from_run,
    has_w,
    known_part,
    state_entries,
    state_names,
    texts,
)
from dynsys.toolkit.formulas import (
    Formula,
    Formulas,
    Setting,
    check_claim,
    find_formulas,
    setting_of,
)
from dynsys.toolkit.horseshoes import Chaos, find_chaos, recheck_chaos
from dynsys.toolkit.linearisation import FrozenMap, frozen_map, jacobian
from dynsys.toolkit.noise import (
    RowLosses,
    note_noise,
    row_losses,
)
from dynsys.toolkit.noise_limits import NoisyMap, mean_square_holds
from dynsys.toolkit.notes import (
    caveats,
    conditions_of,
    note_limit,
    note_missing_w,
    note_preconditioner,
    with_warning,
)
from dynsys.toolkit.proofs import (
    add_graph,
    check_cycle,
    cycle_w,
    graph_of,
    holds_values,
    is_complete,
    is_same,
    limit_is_noted,
)
from dynsys.toolkit.rates import LossClass, Rate, find_rate, recheck_rate
from dynsys.toolkit.trapping import Trapped, find_trap, recheck_trap

__all__ = [
    "ABOVE_EDGE",
    "BELOW_EDGE",
    "CROSSINGS",
    "DEFAULT_STEPS",
    "EDGE",
    "EDGE_WIDTH",
    "MAP_REGIMES",
    "OPTIMIZER_REGIMES",
    "STATUS",
    "Analysis",
    "Bursts",
    "Certificate",
    "Chaos",
    "Check",
    "Claim",
    "Cone",
    "Cycles",
    "Data",
    "Diagram",
    "Finding",
    "Formula",
    "Formulas",
    "FrozenMap",
    "InputError",
    "LossClass",
    "NetworkRun",
    "Noise",
    "NoisyMap",
    "NotApplicable",
    "Panel",
    "Proof",
    "Rate",
    "RowLosses",
    "Run",
    "Setting",
    "Sharpness",
    "Shot",
    "Stretching",
    "System",
    "Table",
    "Trace",
    "TracedRun",
    "Trapped",
    "Typeset",
    "W",
    "Wide",
    "add_graph",
    "add_sizes",
    "add_states",
    "alignment",
    "analysis",
    "are_distinct",
    "at_or_through",
    "blame",
    "bound",
    "bursts_of",
    "caveats",
    "changes_with_t",
    "check_claim",
    "check_cycle",
    "conditions_of",
    "cone_coordinates",
    "cycle_name",
    "cycle_w",
    "describe_cycles",
    "described",
    "draw",
    "entry_dims",
    "exact",
    "find_certificate",
    "find_chaos",
    "find_cycles",
    "find_formulas",
    "find_rate",
    "find_trap",
    "follow",
    "follow_cycles",
    "follow_states",
    "from_run",
    "frozen_map",
    "graph_of",
    "has_w",
    "holds_values",
    "is_complete",
    "is_noisy",
    "is_same",
    "jacobian",
    "known_part",
    "limit_is_noted",
    "map_regime",
    "mean_square_holds",
    "measured_steps",
    "multipliers_text",
    "note_limit",
    "note_missing_w",
    "note_noise",
    "note_preconditioner",
    "number",
    "observed",
    "optimizer_regime",
    "persistent_orbit",
    "plural",
    "point_text",
    "power_of_ten",
    "progress",
    "proved",
    "recheck_certificate",
    "recheck_chaos",
    "recheck_rate",
    "recheck_trap",
    "require_no_noise",
    "require_w",
    "row_losses",
    "rule_draws",
    "setting_of",
    "share",
    "side_of_edge",
    "span",
    "spectral_radius",
    "stability_of",
    "stage",
    "state_entries",
    "state_names",
    "stretching",
    "table_by",
    "texts",
    "truth",
    "whole",
    "with_warning",
]
