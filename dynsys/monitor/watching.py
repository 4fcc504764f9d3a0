"""`watch` and `measure`. PyTorch is imported only when one of them is called."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import xarray as xr

from dynsys.model.findings import overview
from dynsys.model.values import whole
from dynsys.monitor.readings import FAILED, OK, Reading
from dynsys.monitor.results import Subject, result_of
from dynsys.output import folder as folders
from dynsys.output import report
from dynsys.output.files import write_file
from dynsys.output.pictures import plot, rendered
from dynsys.output.storage import save
from dynsys.progress import stage

if TYPE_CHECKING:
    import torch

    from dynsys.monitor.meter import Meter

MOST_EIGENVALUES = 50
_log = logging.getLogger("dynsys")


class Monitor:
    """What `dynsys.watch` returns.

    Attributes:
        t: The steps that have been taken. It starts from the optimizer's own count, if any.
        every: The steps between two readings.
    """

    def __init__(self, meter: "Meter", every: int) -> None:
        self.every = every
        self.t = meter.steps_taken()
        self._meter = meter
        self._readings: dict[int, Reading] = {}
        self._logged: set[str] = set()
        self._folders: set[Path] = set()
        self._prepare()

    def step(self) -> dict[str, float]:
        """Count one step of the optimizer, and take a reading if one is due. This never raises.

        Returns:
            Nothing between readings. Otherwise floats, with NaN for what was not measured: `w`,
            `sharpness`, `threshold`, `lr_factor`, `hessian_sharpness`, `batch_sharpness`,
            `p_change`, `decay_share`, `step_ratio`, `loss`, and `share/NAME` for each parameter.
            `ok` is 0 if the reading failed or did not converge, and the cause is then logged.
        """
        self.t += 1
        found = {}
        if self.t % self.every == 0:
            with stage("reading the sharpness"):
                self._readings[self.t] = reading = self._meter.read()
            self._report(reading)
            found = reading.as_dict(self._meter.top)
        self._prepare()
        return found

    def result(self) -> xr.Dataset:
        """The readings so far, on `t`, with their regimes and findings."""
        return result_of(_subject(self._meter, {"every": self.every}), self._readings)

    def save(self, folder: str | Path, *, overwrite: bool = False) -> Path:
        """Write the result, its picture and a report. A later call replaces what this one wrote.

        Args:
            folder: Where they go, as watch.nc, watch.png and report.html.
            overwrite: Replace those of another run too.

        Returns:
            The report's path.
        """
        folder = Path(folder).expanduser().absolute()
        is_own = folder in self._folders
        folders.require_room(folder, ["watch.nc", "watch.png"], overwrite or is_own)
        self._folders.add(folder)
        result = self.result()
        save(result, folder / "watch.nc", overwrite=True)
        picture = rendered(plot(result), "png")
        write_file(folder / "watch.png", picture, overwrite=True)
        sections = [report.section_of("watch", result, picture)]
        sections += folders.earlier_sections(folder, {"watch": result})
        return report.write_report(folder, result.attrs["map"], sections, overview(result))

    def _prepare(self) -> None:
        if (self.t + 1) % self.every == 0:
            self._meter.prepare()

    def _report(self, reading: Reading) -> None:
        """Each cause once. A warning could be made an error, and would then end the training."""
        if reading.status == FAILED:
            cause = f"failed: {reading.reason}"
        elif reading.status != OK:
            cause = "did not converge"
        else:
            return
        if cause not in self._logged and len(self._logged) < 10:
            self._logged.add(cause)
            _log.warning("dynsys: the reading at step %d %s", self.t, cause)


def watch(
    model: "torch.nn.Module",
    optimizer: Any,
    loss: Callable[[Any, Any], "torch.Tensor"],
    batches: Any,
    *,
    every: int = 50,
    top: int = 1,
    threshold: float | Callable[..., float] | None = None,
) -> Monitor:
    """Follow the edge of stability in your own training loop, which stays bit for bit as it is.

    Call the monitor's `step` after each `optimizer.step()`.

    Args:
        model: The `torch.nn.Module` that is trained.
        optimizer: Its optimizer, or a list of them. Load a checkpoint into it before this call.
        loss: `loss(model, batch)` is a scalar. Readings are of its mean over `batches`.
        batches: A list of batches, or a DataLoader. They are drawn once and kept.
        every: The steps between two readings.
        top: How many eigenvalues to find. The further ones are `sharpness_2`, and so on.
        threshold: S* by hand, as in `dynsys.system`, for an optimizer that has none of its own.

    Examples:
        >>> import torch
        >>> model = torch.nn.Linear(1, 1)
        >>> optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        >>> def loss(model, batch):
        ...     return model(batch).square().mean()
        >>> monitor = dynsys.watch(model, optimizer, loss, [torch.ones(1, 1)], every=1)
        >>> loss(model, torch.ones(1, 1)).backward()
        >>> optimizer.step()
        >>> round(monitor.step()["w"], 4)
        0.4
    """
    every = whole(every, "every")
    return Monitor(_meter(model, optimizer, loss, batches, top, threshold), every)


def measure(
    model: "torch.nn.Module",
    optimizer: Any,
    loss: Callable[[Any, Any], "torch.Tensor"],
    batches: Any,
    *,
    top: int = 1,
    threshold: float | Callable[..., float] | None = None,
) -> xr.Dataset:
    """One reading, as of a checkpoint. It has the variables of a monitor's result, without `t`.

    Args:
        model: A `torch.nn.Module`.
        optimizer: Its optimizer, with its state loaded, or a list of them.
        loss: `loss(model, batch)` is a scalar. The reading is of its mean over `batches`.
        batches: A list of batches, or a DataLoader.
        top: How many eigenvalues to find.
        threshold: S* by hand, as in `dynsys.system`.

    Examples:
        >>> import torch
        >>> model = torch.nn.Linear(1, 1)
        >>> optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        >>> def loss(model, batch):
        ...     return model(batch).square().mean()
        >>> round(dynsys.measure(model, optimizer, loss, [torch.ones(1, 1)]).lr_factor.item(), 4)
        5.0
    """
    with stage("measure"):
        meter = _meter(model, optimizer, loss, batches, top, threshold)
        readings = {meter.steps_taken(): meter.read()}
        return result_of(_subject(meter, {}), readings, is_single=True)


def _meter(
    model: Any, optimizer: Any, loss: Any, batches: Any, top: int, threshold: Any
) -> "Meter":
    from dynsys.monitor.meter import Meter

    return Meter(
        model, optimizer, loss, batches, whole(top, "top", most=MOST_EIGENVALUES), threshold
    )


def _subject(meter: "Meter", options: dict[str, int]) -> Subject:
    return Subject(
        optimizer=" and ".join(type(each).__name__ for each in meter.optimizers),
        model=type(getattr(meter.model, "_orig_mod", meter.model)).__name__,
        model_source=repr(meter.model),
        preconditioner=meter.groups.expression,
        has_given_threshold=meter.groups.threshold is not None,
        rounding=meter.rounding or 0.0,
        arithmetic=str(meter.weights.tensors[0].dtype).removeprefix("torch."),
        names=meter.names,
        embeddings=meter.embeddings,
        options={**options, "top": meter.top, "batches": len(meter.objective.losses)},
    )
