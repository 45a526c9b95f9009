"""The built-in encoder for images."""

from torch import Tensor, nn


def channels_first(shape: tuple[int, ...]) -> bool:
    """The channel axis of an image is the shorter of its first and its last."""
    return len(shape) == 3 and shape[0] < shape[2]


class ConvEncoder(nn.Module):
    """Strided convolutions until the image is at most 16 pixels across, and then one of 3 × 3.

    `shape` is (height, width), with or without a channel axis before or after.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.channels_first = channels_first(shape)
        self.shape = shape if len(shape) == 3 else (*shape, 1)
        channels, *sides = self.shape if self.channels_first else (self.shape[2], *self.shape[:2])
        layers: list[nn.Module] = []
        while max(sides) > 16:
            strides = [4 if side >= 64 else 2 if side > 16 else 1 for side in sides]
            kernel = (2 * strides[0], 2 * strides[1])
            layers += [nn.Conv2d(channels, 16, kernel, (strides[0], strides[1])), nn.ReLU(inplace=True)]
            channels, sides = 16, [side // stride - 1 for side, stride in zip(sides, strides)]
        last = nn.Conv2d(channels, 8, (min(3, sides[0]), min(3, sides[1])))
        self.layers = nn.Sequential(*layers, last, nn.ReLU(inplace=True))

    def forward(self, image: Tensor) -> Tensor:
        image = image.reshape(-1, *self.shape)
        features = self.layers(image if self.channels_first else image.permute(0, 3, 1, 2))
        return (features if self.channels_first else features.permute(0, 2, 3, 1)).flatten(1)
