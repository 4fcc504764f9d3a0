"""A loss's rows in the bases in which they are analysed."""

import functools
from dataclasses import replace

import numpy as np

from dynsys.searches.noise.loop import natural_basis
from dynsys.searches.noise.rows import Rows

SLIGHT = 1e-11  # a share of the greatest curvature; rounding hides the decay that less gives


class Landscape:
    """The rows as they are, and in the basis that suits a rule which treats coordinates alike."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows

    @functools.cached_property
    def basis(self) -> np.ndarray:
        return natural_basis(self.rows)

    @functools.cached_property
    def turned(self) -> Rows:
        return self.rows.in_basis(self.basis)

    @functools.cached_property
    def levelled(self) -> Rows | None:
        """As `turned`, with the directions of slight curvature made flat; None if there are none.

        That hardly moves the limits of the mean and the mean square.
        """
        rows = self.rows
        if (axes := rows.curved_beyond(SLIGHT)) is None:
            return None
        # Rows that cancel each other have a slight mean too, but are not slight themselves.
        others = np.linalg.qr(axes, mode="complete")[0][:, axes.shape[1] :]
        images = rows.hessians @ others
        greatest = rows.dimension * abs(rows.hessians).max()
        if abs(others.T @ images).mean(axis=0).max() > SLIGHT * greatest:
            return None
        if abs(images).mean(axis=0).max() > SLIGHT**0.5 * greatest or not axes.size:
            return None
        kept = rows.in_basis(axes @ natural_basis(rows.in_basis(axes)))
        hessians = np.pad(kept.hessians, [(0, 0), (0, 1), (0, 1)])
        return replace(kept, hessians=hessians, offsets=np.pad(kept.offsets, [(0, 0), (0, 1)]))
