"""The layers that the generator and the discriminator share."""

from torch import Tensor, nn

from ...common.lstm import FusedLstm, LstmState


def make_kaiming_linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.kaiming_normal_(layer.weight)
    return layer


class EmbeddedLstm(nn.Module):
    """A linear embedding and an LSTM. Tracks are [frames, features, agents], and states [hidden, agents]."""

    def __init__(self, inputs: int, embedding: int, hidden: int) -> None:
        super().__init__()
        self.embedding = make_kaiming_linear(inputs, embedding)
        self.cell = nn.LSTMCell(embedding, hidden)

    def fuse_layers(self) -> FusedLstm:
        return FusedLstm.from_cell(self.cell).fold_input_layer(self.embedding)

    def encode_tracks(self, tracks: Tensor) -> LstmState:
        """Return the LSTM state after the last frame of `tracks`."""
        return self.fuse_layers().run_sequences(tracks.mT)[1]
