"""Whether a system's steps take random numbers."""

from dataclasses import replace

from dynsys.engine.tracing.tracer import trace
from dynsys.model.errors import NotApplicable
from dynsys.model.network import Network
from dynsys.model.system import System


def rule_draws(system: System) -> bool:
    """Whether the rule or the map takes numbers from `dynsys.normal` or `dynsys.uniform`.

    Args:
        system: What `dynsys.system` returned.

    Examples:
        >>> from dynsys.toolkit import rule_draws
        >>> rule_draws(dynsys.system("gd", noise=0.1))
        False
    """
    if isinstance(system.loss, Network):
        return False
    traced = trace(system)
    return (traced.rule or traced).program.draws


def is_noisy(system: System) -> bool:
    """Whether its steps take random numbers: for noise, for batches, or for the rule itself.

    Args:
        system: What `dynsys.system` returned.

    Examples:
        >>> from dynsys.toolkit import is_noisy
        >>> is_noisy(dynsys.system("gd", noise=0.1)), is_noisy(dynsys.system("gd", noise=0))
        (True, False)
    """
    return system.noise.is_on or rule_draws(system)


def require_no_noise(system: System) -> None:
    """Decline a noisy system, as an analysis of a deterministic map must.

    Args:
        system: What `dynsys.system` returned.

    Raises:
        NotApplicable: If it is noisy.

    Examples:
        >>> from dynsys.toolkit import require_no_noise
        >>> require_no_noise(dynsys.system("gd", noise=0.1).without_noise())
    """
    if is_noisy(system):
        settings = {"noise": system.noise.size, "batch_size": system.noise.batch_size}
        given = " and ".join(name for name, value in settings.items() if value)
        remedy = "" if rule_draws(system) else f"leave out {given}, or "
        raise NotApplicable(
            f"this is about a deterministic map, and the system has {causes_of_noise(system)}; "
            f"{remedy}analyse system.without_noise()"
        )


def causes_of_noise(system: System) -> str:
    return " and ".join(
        [*system.noise.causes, *["numbers that its rule draws"] * rule_draws(system)]
    )


def with_mean_draws(system: System) -> System:
    """With the same parameters, and a rule that draws nothing. Its gradients stay as they are."""
    if not rule_draws(system):
        return system
    quiet = replace(system.definition, is_quiet=True)
    return system.derived("mean draws", lambda: replace(system, definition=quiet, _derived={}))
