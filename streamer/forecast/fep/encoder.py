"""The causal Transformer that turns histories into keys and queries alike."""

from torch import Tensor, nn
from torch.nn import functional

from streamer.attention.protocol import Attention


class Block(nn.Module):
    def __init__(self, width: int, heads: int, feed_width: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm, self.feed_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.project, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.expand, self.contract = nn.Linear(width, feed_width), nn.Linear(feed_width, width)

    def forward(self, hidden: Tensor, layer: int, attention: Attention) -> Tensor:
        projected = self.project(self.attention_norm(hidden)).unflatten(1, (3, self.heads, -1))
        hidden = hidden + self.merge(attention.extend(layer, *projected.unbind(1)).flatten(1))
        return hidden + self.contract(functional.relu(self.expand(self.feed_norm(hidden)), inplace=True))


class Encoder(nn.Module):
    def __init__(self, width: int, layers: int, heads: int, expansion: int = 2) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(Block(width, heads, expansion * width) for _ in range(layers))
        self.norm = nn.LayerNorm(width)

    def forward(self, hidden: Tensor, attention: Attention) -> Tensor:
        """[events, width] in and out."""
        for layer, block in enumerate(self.blocks):
            hidden = block(hidden, layer, attention)
        return self.norm(hidden)
