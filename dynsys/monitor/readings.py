"""What one reading holds."""

from dataclasses import dataclass, field
from math import nan

import numpy as np

MEANINGS = {
    "w": "2S/S*, which is 2 on the edge of stability",
    "sharpness": "S, the top eigenvalue of the preconditioned Hessian",
    "threshold": "S*, for the group with the lowest one, which S is measured against",
    "lr_factor": "the factor on every learning rate that would make w 2, with H and p as they are",
    "hessian_sharpness": "the top eigenvalue of the Hessian itself",
    "batch_sharpness": "the mean over the batches of gᵀHg/|g|², with each batch's own g and H",
    "p_change": "the share by which p moved in one step, where the top eigenvector lies",
    "decay_share": "the share of S that is coupled weight decay, and not the loss's curvature",
    "step_ratio": "dᵀHd/(−gᵀd) for the step d, where there is no w; above 2 it overshoots",
    "loss": "the mean loss over the batches",
}
SPECTRA = ("sharpness", "hessian_sharpness")
OK, FAILED, UNCONVERGED = "ok", "failed", "unconverged"


@dataclass
class Reading:
    """NaN stands for what could not be measured."""

    values: dict[str, float] = field(default_factory=lambda: dict.fromkeys(MEANINGS, nan))
    spectra: dict[str, np.ndarray] = field(default_factory=dict)  # the top eigenvalues
    names: tuple[str, ...] = ()  # of the weights; readings share one tuple while it holds
    shares: np.ndarray = field(default_factory=lambda: np.empty(0))
    status: str = OK
    reason: str = ""  # why it failed, or else why there is no w
    products: int = 0  # with the Hessian of all the batches

    def spectrum(self, name: str, top: int) -> np.ndarray:
        found = self.spectra.get(name, np.empty(0))
        return np.concatenate([found, np.full(top - len(found), nan)])

    def as_dict(self, top: int) -> dict[str, float]:
        """For a logger."""
        further = {
            f"{name}_{rank}": value
            for name in SPECTRA
            for rank, value in enumerate(self.spectrum(name, top).tolist()[1:], 2)
        }
        shares = {f"share/{name}": share for name, share in zip(self.names, self.shares.tolist())}
        return {**self.values, **further, "ok": float(self.status == OK), **shares}
