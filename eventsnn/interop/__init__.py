"""Networks to and from files and other libraries."""

from eventsnn.files import PathLike
from eventsnn.model import Network, file


def load(path: PathLike) -> Network:
    """Read a network from an ``.esnn`` file."""
    return file.read(path, Network)
