"""The designs that FEP weights can have: the shipped one, and the paper's four variants."""

import torch

from streamer.errors import StreamerError
from streamer.forecast.fep.config import FepConfig
from streamer.forecast.fep.model import DESIGN
from streamer.forecast.fep.network import FepNetwork
from streamer.forecast.fep.weights import CLOSED, read_weights
from streamer.forecast.folder import Folder
from streamer.training.paper.network import VARIANTS, PaperNetwork
from streamer.training.pretraining.episodes import Scope

DESIGNS = [DESIGN, *VARIANTS]
_REOPENED = -1.5  # the logit at which inputs that older weights lacked begin


def new_network(design: str) -> FepNetwork | PaperNetwork:
    return FepNetwork(FepConfig()) if design == DESIGN else PaperNetwork(VARIANTS[design])


def scope_of(design: str) -> Scope:
    return Scope(FepConfig.bank_limit, every_bank=design != DESIGN)


@torch.no_grad()
def start_from(network: torch.nn.Module, folder: Folder) -> None:
    """Take over earlier weights. Of a deeper Transformer, the first layers are kept."""
    if folder.config.get("design") != DESIGN or not isinstance(network, FepNetwork):
        raise StreamerError(f"--start-from needs FEP weights of the `{DESIGN}` design, and that design.")
    earlier = FepNetwork.of(*read_weights(folder)).state_dict()
    for name, parameter in network.named_parameters():
        parameter.copy_(torch.where(earlier[name] == CLOSED, _REOPENED, earlier[name]))
