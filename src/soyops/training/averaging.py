"""A running average of the weights."""

import copy

from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from soyops.models.network import Network

_WINDOW_SHARE = 0.1
_MAX_WINDOW = 5000


class WeightAverage:
    """Its window is a tenth of the steps so far, so that it suits a short run and a long one alike."""

    def __init__(self, network: Network) -> None:
        self.network = copy.deepcopy(network).eval().requires_grad_(False)
        self._averaged, self._live = _float_tensors(self.network), _float_tensors(network)

    def update(self, steps_done: int) -> None:
        window = min(_MAX_WINDOW, 1 + _WINDOW_SHARE * (steps_done - 1))
        get_ema_multi_avg_fn(1 - 1 / window)(self._averaged, self._live, steps_done)


def _float_tensors(network: Network) -> list[Tensor]:
    return [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]
