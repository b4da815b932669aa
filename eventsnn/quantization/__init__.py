"""From a float network to an integer one, and what that cost."""

from eventsnn.quantization.bounds import input_limit
from eventsnn.quantization.convert import quantize
from eventsnn.quantization.costs import Cost, LayerCost, cost

__all__ = ["Cost", "LayerCost", "cost", "input_limit", "quantize"]
