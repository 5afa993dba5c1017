"""VGG-small for 32x32 images. Its first and last layers always multiply."""

from torch import Tensor, nn

from adder.models.resnet import ConvFactory


class VGGSmall(nn.Module):
    def __init__(self, conv: ConvFactory, in_channels: int, num_classes: int) -> None:
        super().__init__()
        self.features = nn.Sequential()
        for index, width in enumerate((128, 128, 256, 256, 512, 512)):
            layer = (conv if index else nn.Conv2d)(in_channels, width, 3, 1, 1, bias=False)
            self.features.extend([layer, nn.BatchNorm2d(width), nn.ReLU(inplace=True)])
            if index % 2:
                self.features.append(nn.MaxPool2d(2))
            in_channels = width
        self.fc = nn.Linear(in_channels * 4 * 4, num_classes)

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.fc(self.features(x).flatten(1))
        return logits
