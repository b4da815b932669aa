"""The fields that each kind of `Part` had when it was first stored. Add a kind here, but never change one.

A later field is stored only where it differs from its default. So a part that does not use it keeps its bytes, and
with them the digests that checkpoints and sweeps hold.
"""

_NEURONS = "size v_threshold v_reset v_drop v_min reset fire max_spikes v_init bias refractory adaptation"
_RULE = "sources targets seed start stop self_connections per_pair version"
_NAMES = {
    "Arithmetic": "target weight_bits state_bits decay_bits rounding rule max_input",
    "Arrays": "",
    "Background": "target rate weight sources receptor",
    "Camera": "width height polarities crop downsample duration",
    "Checkpoint": "fingerprint done state kept history tally watched ailing problems stopped",
    "Column": "name categories fill marks_empty",
    "Columns": "used label names named",
    "Constant": "steps levels",
    "Conv": "kernel source_shape stride padding groups fixed",
    "Delta": "threshold",
    "Exponential": "mean low high",
    "FilterBank": "rate bands hop low high width floor span adaptation max_spikes coefficients",
    "FixedInDegree": f"{_RULE} degree",
    "FixedTotal": f"{_RULE} count",
    "ImageLayout": "height width channels channels_first",
    "Input": "size",
    "IntegerLIF": f"{_NEURONS} v_decay i_decay gain v_gain w_decay v_scale",
    "LIF": f"{_NEURONS} tau_mem tau_syn resistance v_rest tau_adapt method",
    "Latency": "steps threshold",
    "LogNormal": "mu sigma low high",
    "Material": "samples snapshots shape",
    "Network": "populations projections dt background output encoder scaling readout classes schema arithmetic",
    "Neurons": "size equations update threshold reset refractory method parameters initial sends bounds",
    "Normal": "mean std low high",
    "Pixels": "height width channels",
    "Plasticity": "equations on_pre on_post parameters initial method linked transmit",
    "Poisson": "steps peak seed",
    "PopulationCode": "steps neurons width seed",
    "Projection": "source target weights delay receptor bias",
    "Rate": "size activation bias",
    "Record": "epoch batch loss accuracy validation_loss validation_accuracy rates gradient_norms",
    "RuleValues": "rule quantity value dtype",
    "Scaling": "offset scale",
    "Schema": "",
    "Sound": "rate length pattern",
    "Spikes": "step neuron shape sample count lengths",
    "Split": "samples digest held",
    "State": "step batch dtype variables in_flight deferred seed",
    "Tally": "batches samples steps loss correct events norms",
    "Uniform": "low high",
}

FIRST_FIELDS = {kind: frozenset(names.split()) for kind, names in _NAMES.items()}
