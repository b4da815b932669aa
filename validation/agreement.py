"""Whether an imported network does what Brian2 does in one run: step for step or, with noise, in distribution."""

import re
from dataclasses import dataclass, field, replace

import brian2 as b2
import numpy as np
from scipy import stats

import eventsnn as es
from eventsnn.validation.importing.expressions import Namespace

TOLERANCE = 1e-6  # of a variable's range in the run
LEAST_CHAOTIC_MS = 100
SLACK = 1.1  # how much later than we Brian2 may part from itself
LEVEL = 1e-3  # the chance that a noisy run fails by luck
FAULTS = (1.1, 1.25, 1.5)
MAX_TRACE_VALUES = 10**7
MAX_NOISY_NEURON_STEPS = 25 * 10**6
MAX_NOISY_SYNAPSE_STEPS = 10**9  # of those with clock-driven equations

run_in_brian2 = b2.Network.run  # brian2_examples.py replaces the attribute


class DisagreementError(Exception):
    pass


@dataclass
class Recording:
    """Spikes as rows of step and neuron, traces as ``[steps, neurons]``, and all neurons' last values."""

    steps: int
    spikes: dict
    traces: dict
    ends: dict = field(default_factory=dict)

    @property
    def changes(self):
        return any(map(len, self.spikes.values())) or any(
            np.ptp(x, axis=0).any() for x in self.traces.values()
        )


@dataclass
class Agreement:
    """What was compared. `remark` says what else a reader must know."""

    noisy: bool
    ms: float
    spikes: int
    traces: int
    changes: bool
    remark: str = ""
    fault: float = 0.0
    rate_fault: float = 0.0


class Comparison:
    """One run of a live network. It leaves the network where Brian2's own run would.

    If all its noise is the spikes of ``PoissonGroup``s, ours is given Brian2's, and the two must agree step for step.
    """

    def __init__(self, network, duration, namespace, profile=None):
        self.network, self.namespace, self.objects = network, namespace, set(network.objects)
        self.imported = imported = es.from_brian2(network, namespace=namespace)
        parts, populations = network.sorted_objects, imported.network.populations
        kinds = b2.NeuronGroup | b2.PoissonGroup | b2.Synapses
        self.groups = {part.name: part for part in parts if isinstance(part, kinds)}
        neurons = [part for part in parts if isinstance(part, b2.NeuronGroup)]
        self.clock, self.dt, self.size = neurons[0].clock, imported.network.dt, sum(map(len, neurons))
        self.random = {part.name for part in parts if isinstance(part, b2.PoissonGroup | b2.PoissonInput)}
        self.noisy = (
            any(isinstance(part, b2.PoissonInput) for part in parts)
            or imported.network.is_random
            or any(re.search(r" randn?_+$", name) for name in imported.sources)
        )
        self.replayed = set() if self.noisy else self.random
        self.spiking = [
            name
            for name, one in self.groups.items()
            if "spike" in one.events
            and (name in self.replayed or not isinstance(populations[name], es.Input))
        ]
        self.asked = self.steps = imported.steps(duration)
        if self.noisy:
            integrated = sum(
                len(part) for part in parts if isinstance(part, b2.Synapses) and part.state_updater
            )
            most = MAX_NOISY_NEURON_STEPS // self.size, MAX_NOISY_SYNAPSE_STEPS // max(integrated, 1)
            self.steps = min(self.steps, *most)
        self.profile = profile
        for part in parts:
            if isinstance(part, b2.synapses.synapses.SynapticPathway) and reads_an_alias(part):
                part.codeobj_class = b2.CythonCodeObject
        self.watched = self._watched([part for part in parts if isinstance(part, b2.StateMonitor)])

    def _watched(self, monitors):
        """Each variable, and the subexpressions that the example records: its neurons, and as many more as fit."""
        own = {f"{one.source.name}.{name}": one.record for one in monitors for name in one.record_variables}
        names = [name for name in self.imported.units if name in self.imported.variables or name in own]
        names = [name for name in names if not self._is_event_driven(name)]
        most, watched = max(MAX_TRACE_VALUES // (self.steps * max(len(names), 1)), 1), {}
        for name in names:
            size = len(self.groups[name.partition(".")[0]])
            spread = np.linspace(0, size - 1, min(size, most)).round().astype(int)
            watched[name] = (
                np.union1d(spread, own[name]) if name in own and len(own[name]) <= most else spread
            )
        return watched

    def _is_event_driven(self, name):
        """Brian2 holds such a variable as of each synapse's last event, so only its last values can be compared."""
        equations = getattr(self.groups[name.partition(".")[0]], "event_driven", None)
        return equations is not None and name.partition(".")[2] in equations.diff_eq_names

    def theirs(self, steps, *extra):
        clock, spikes = self.clock, {name: b2.SpikeMonitor(self.groups[name]) for name in self.spiking}
        traces = {
            name: b2.StateMonitor(
                self.groups[name.split(".")[0]], name.split(".")[1], neurons, when="end", clock=clock
            )
            for name, neurons in self.watched.items()
        }
        self.network.objects = self.objects | {*spikes.values(), *traces.values(), *extra}
        run_in_brian2(self.network, steps * clock.dt, namespace=self.namespace, profile=self.profile)
        self.network.objects = set(self.objects)
        first = self.imported.state.step
        return Recording(
            steps,
            {name: np.c_[np.rint(one.t_[:] / clock.dt_) - first, one.i[:]] for name, one in spikes.items()},
            {name: getattr(one, name.split(".")[1] + "_").T.astype(float) for name, one in traces.items()},
            {name: self._last_values(name) for name in self.imported.variables},
        )

    def _last_values(self, name):
        if not self._is_event_driven(name):
            return self._values(name).astype(float)
        group, variable = name.split(".")
        return Namespace(self.groups[group], self.namespace, ()).advanced(self.clock.t_ - self.clock.dt_)[
            variable
        ]

    def _values(self, name):
        group, variable = name.split(".")
        return self.groups[group].variables[variable].get_value()

    def ours(self, imported, seed=0):
        spiking = self.spiking
        record = [*spiking, *(es.Probe(name, neurons) for name, neurons in self.watched.items())]
        run = imported.run(self.steps * self.dt, record=record, seed=seed, progress=False)
        return Recording(
            self.steps,
            {name: np.c_[run.spikes[name].step, run.spikes[name].neuron] for name in spiking},
            {name: run.traces[name] for name in self.watched},
            {name: np.asarray(imported.value(name, run.state)) for name in imported.variables},
        )

    def agreement(self):
        """Raise `DisagreementError` unless the two agree."""
        if not self.noisy:
            b2.Network.store(self.network, "before the comparison")
        theirs = self.theirs(self.steps)
        found = Agreement(
            self.noisy,
            self.steps * self.dt,
            sum(len(one) for name, one in theirs.spikes.items() if name not in self.replayed),
            sum(map(len, self.watched.values())),
            replace(
                theirs, spikes={k: x for k, x in theirs.spikes.items() if k not in self.replayed}
            ).changes,
        )
        if self.replayed:
            found.rate_fault = self._replay(theirs)
        return self._in_distribution(theirs, found) if self.noisy else self._step_for_step(theirs, found)

    def _replay(self, theirs):
        """Test our Poisson spikes against Brian2's, and take those in their place. Returns the fault that it tells."""
        drawn, sources = self.imported.inputs(self.steps * self.dt, 0), dict(self.imported.sources)
        faults = []
        for name in sorted(self.replayed):
            step, neuron = theirs.spikes[name].T
            given = es.Spikes(step=step, neuron=neuron, shape=drawn[name].shape)
            faults.append(same_rates(name, drawn[name], given))
            sources[name] = sources[name]._replace(make=lambda *_, given=given: given)
        self.imported = replace(self.imported, sources=sources)
        return max(faults)

    def _step_for_step(self, theirs, found):
        step, what = first_difference(self.ours(self.imported), theirs)
        if what is None:
            return found
        parted = f"{what} parts at {step * self.dt:g} ms"
        if step * self.dt < LEAST_CHAOTIC_MS:
            raise DisagreementError(parted)
        own_step, own_what = first_difference(self._perturbed(min(int(SLACK * step) + 1, self.steps)), theirs)
        if own_what is None:
            raise DisagreementError(f"{parted}, and an ulp does not do that to Brian2")
        spikes = sum(int((x[:, 0] < step).sum()) for k, x in theirs.spikes.items() if k not in self.replayed)
        remark = f"chaotic: {parted} of {found.ms:g}, and Brian2 from itself at {own_step * self.dt:g} ms"
        return replace(found, ms=step * self.dt, spikes=spikes, remark=remark)

    def _perturbed(self, steps):
        """Brian2's run again, with each variable moved by an ulp in each step, as another order of operations does."""
        random = np.random.default_rng(0)

        def nudge():
            for name in self.imported.variables:
                values = self._values(name)
                values += np.spacing(values) * (values != 0) * random.choice([-1, 1], values.shape)

        b2.Network.store(self.network, "after the comparison")
        b2.Network.restore(self.network, "before the comparison", restore_random_state=True)
        recording = self.theirs(steps, b2.NetworkOperation(nudge, clock=self.clock))
        b2.Network.restore(self.network, "after the comparison")
        return recording

    def _in_distribution(self, theirs, found):
        seeds = 30 if self.steps * self.size < 10**6 else 12
        ensemble = [statistics(self.ours(self.imported, seed)) for seed in range(seeds)]
        if outlier := rejected(statistics(theirs), ensemble):
            raise DisagreementError(outlier)
        for factor in FAULTS:
            if rejected(statistics(self.ours(self.with_fault(factor), seeds)), ensemble):
                cut = f"a run of {self.asked * self.dt:g} ms cut to {found.ms:g}" * (self.steps < self.asked)
                return replace(found, fault=factor, remark=cut)
        raise DisagreementError(f"the test is too weak: it passes {FAULTS[-1]} times the noise")

    def with_fault(self, factor):
        """The imported model with all its noise, and the weights of its Poisson input, so many times as strong."""

        def louder(text):
            return text and re.sub(
                r"\bxi(_\w+)?\b|\brandn?\(\)", lambda noise: f"({factor} * {noise[0]})", text
            )

        network = self.imported.network
        populations = {
            name: one.replace(
                **{text: louder(getattr(one, text)) for text in ("equations", "update", "threshold")}
            )
            if isinstance(one, es.Neurons)
            else one
            for name, one in network.populations.items()
        }
        projections = []
        for one in network.projections:
            if rule := one.plasticity:
                one = one.replace(plasticity=rule.replace(equations=louder(rule.equations)))
            is_input = one.source in self.random and one.source in self.imported.sources
            projections.append(one.replace(weights=one.weights * factor) if is_input else one)
        return replace(
            self.imported, network=network.replace(populations=populations, projections=projections)
        )


def reads_an_alias(pathway):
    """Whether it writes ``v`` and then reads ``v_post``. There Brian2's NumPy target departs from its compiled ones."""
    return bool(re.search(r"^\s*(\w+) *[-+*/]?=.*\n(.*\n)*?.*\b\1_post\b", pathway.code, re.MULTILINE))


def first_difference(ours, theirs):
    """Return the first step in which a spike or a trace differs, and its name; or None for the name."""
    steps, found = ours.steps, []
    for name, spikes in theirs.spikes.items():
        keys = [
            one[:, 0].astype(np.int64) * 2**32 + one[:, 1].astype(np.int64)
            for one in (ours.spikes[name], spikes)
        ]
        found += [
            (int(key >> 32), f"a spike of {name}") for key in np.setxor1d(*keys)[:1] if key >> 32 < steps
        ]
    for name, trace in theirs.traces.items():
        wrong = ~(abs(ours.traces[name] - trace[:steps]) <= _allowed(trace)).all(axis=1)
        found += [(int(step), name) for step in np.flatnonzero(wrong)[:1]]
    for name, ends in theirs.ends.items() if steps == theirs.steps else ():
        # One that has no trace may have a single value, and so no range.
        allowed = max(
            _allowed(theirs.traces[name]) if name in theirs.traces else 1e-9 * abs(ends).max(),
            TOLERANCE * np.ptp(ends),
        )
        found += [(steps - 1, name)] * (not (abs(ours.ends[name] - ends) <= allowed).all())
    return min(found, default=(steps, None))


def _allowed(trace):
    return TOLERANCE * np.ptp(trace) + 1e-12 * abs(trace).max()


def same_rates(name, ours, theirs):
    """Compare the counts of two sets of Poisson spikes: in all, and by quarters of the run and of the neurons.

    Returns the least of the `FAULTS` in our rate that the test fails.
    """

    def counts(spikes):
        quarters = 4 * spikes.step.astype(np.int64) // spikes.steps, 4 * spikes.neuron // spikes.neurons
        return np.r_[spikes.step.size, *(np.bincount(one, minlength=4) for one in quarters)]

    def passes(a, b):
        # Given their sum, each of two counts with one mean is binomial.
        return (2 * stats.binom.cdf(np.minimum(a, b), a + b, 0.5) > LEVEL / len(a)).all()

    a, b = counts(ours), counts(theirs)
    if not passes(a, b):
        raise DisagreementError(f"{name} fires {b.tolist()} times in Brian2, and {a.tolist()} times here")
    if not a[0] + b[0]:
        return 1
    for factor in FAULTS:
        if not passes(np.rint(factor * a), b):
            return factor
    raise DisagreementError(f"the test is too weak: it passes {FAULTS[-1]} times the rate of {name}")


def statistics(recording):
    """Numbers that are close to normal from run to run, each with the least deviation that it can be said to have."""
    found = {}
    for name, spikes in recording.spikes.items():
        quarters = np.bincount((4 * spikes[:, 0] // recording.steps).astype(int), minlength=4)
        found |= {f"the spikes of {name} in quarter {k + 1}": (count, 1) for k, count in enumerate(quarters)}
        found[f"the spikes of {name}"] = len(spikes), 1
    for name, trace in recording.traces.items():
        # The spread of the changes from step to step is what tells the strength of noise best.
        measures = {
            "mean": trace.mean(),
            "deviation": trace.std(),
            "mean step": abs(np.diff(trace, axis=0)).mean(),
        }
        found |= {f"the {kind} of {name}": (x, TOLERANCE * abs(x)) for kind, x in measures.items()}
    return found


def rejected(sample, ensemble):
    """Say which statistic lies outside the ensemble's prediction interval (Student's t, Bonferroni's correction)."""
    runs = len(ensemble)
    limit = stats.t.isf(LEVEL / 2 / len(sample), runs - 1) * np.sqrt(1 + 1 / runs)
    for name, (value, least) in sample.items():
        values = np.array([one[name][0] for one in ensemble], float)
        if not abs(value - values.mean()) <= limit * max(values.std(ddof=1), least):
            return (
                f"{name} is {value:.4g} in Brian2, and {values.mean():.4g} +- {values.std(ddof=1):.2g} here"
            )
    return None
