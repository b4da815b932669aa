"""Estimates of energy: counted operations times a published price for each. None of this is a measurement."""

from dataclasses import dataclass

from eventsnn.analysis.operations import Operations
from eventsnn.checks import one_of, real_number
from eventsnn.errors import SettingError


@dataclass(frozen=True, kw_only=True)
class EnergyModel:
    """Prices in picojoules, and the `source` that they come from.

    Parameters
    ----------
    ac, mac
        A synaptic accumulate, and a multiply-accumulate. Hardware that only passes spikes has no `mac`.
    update, spike
        One neuron's step, and what its firing adds.
    """

    name: str
    source: str
    ac: float
    mac: float | None = None
    update: float = 0.0
    spike: float = 0.0

    def __post_init__(self) -> None:
        for name in ("ac", "update", "spike", *["mac"] * (self.mac is not None)):
            real_number(f"EnergyModel {name}", getattr(self, name), 0, error=SettingError)

    def joules(self, work: Operations) -> float | None:
        """The estimate for one sample, or ``None`` if it has multiplications and the hardware has none."""
        if work.macs and self.mac is None:
            return None
        synaptic = work.acs * self.ac + work.macs * (self.mac or 0)
        return 1e-12 * (synaptic + work.neuron_updates * self.update + work.active * self.spike)


_HOROWITZ = "Horowitz, ISSCC 2014, as commonly quoted: arithmetic at 45 nm alone, without memory"
ENERGY_MODELS = {
    model.name: model
    for model in (
        # A neuron's step is priced as one multiplication and one addition of its state.
        EnergyModel(name="45nm-float32", source=_HOROWITZ, ac=0.9, mac=3.7 + 0.9, update=3.7 + 0.9),
        EnergyModel(name="45nm-int8", source=_HOROWITZ, ac=0.1, mac=0.2 + 0.1, update=3.1 + 0.1),
        EnergyModel(
            name="loihi",
            source="SANA-FE's model of Loihi 1 (arch/loihi.yaml), without messages between cores and static power",
            ac=35.5,
            update=51.2 + 21.6,
            spike=69.3,
        ),
    )
}


@dataclass(frozen=True)
class Energy:
    """Joules for one sample, of the network and of the ordinary one. ``None`` is what the hardware cannot run."""

    model: EnergyModel
    joules: float | None
    ordinary_joules: float | None

    def __str__(self) -> str:
        ordinary = (
            "" if self.ordinary_joules is None else f" (ordinary network: {in_joules(self.ordinary_joules)})"
        )
        return f"Estimate for {self.model.name}: {in_joules(self.joules)}{ordinary}. Source: {self.model.source}."


def in_joules(joules: float | None) -> str:
    if joules is None:
        return "none, as it does not multiply"
    units = ((1, "J"), (1e-3, "mJ"), (1e-6, "µJ"), (1e-9, "nJ"), (1e-12, "pJ"))
    size, unit = next((pair for pair in units if joules >= 0.9995 * pair[0]), units[-1])
    return f"{joules / size:.3g} {unit}"


def energy_model(model: "str | EnergyModel") -> EnergyModel:
    if isinstance(model, EnergyModel):
        return model
    return ENERGY_MODELS[one_of("The energy model", model, ENERGY_MODELS, SettingError)]
