"""A network's structure and size, as plain values."""

import math
from dataclasses import asdict
from typing import Any

from eventsnn.model import Network


def structure(network: Network) -> dict[str, Any]:
    """`weights` counts stored numbers, so a convolution's kernel counts once. `neurons` leaves out inputs."""
    weights = sum(projection.synapse_count for projection in network.projections)
    bits = network.arithmetic.weight_bits if network.arithmetic else 8 * network.dtype.itemsize
    populations = network.populations.items()
    return {
        "dt": network.dt,
        "neurons": sum(population.size for name, population in populations if name not in network.inputs),
        "weights": weights,
        "weight_bits": bits,
        "weight_bytes": math.ceil(weights * bits / 8),
        "populations": {
            name: {"kind": type(population).__name__, "size": population.size, "spiking": population.spiking}
            for name, population in populations
        },
        "projections": [
            {
                "source": projection.source,
                "target": projection.target,
                "receptor": projection.receptor,
                "weights": projection.synapse_count,
                "longest_delay": projection.delay_range[1],
            }
            for projection in network.projections
        ],
        "output": network.output,
        "readout": network.readout,
        "classes": network.classes,
        "encoder": network.encoder
        and {"kind": type(network.encoder).__name__.lower(), **asdict(network.encoder)},
        "arithmetic": network.arithmetic and asdict(network.arithmetic),
    }
