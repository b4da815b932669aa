"""Summed variables: for each neuron and step, the sum of a term over its synapses."""
