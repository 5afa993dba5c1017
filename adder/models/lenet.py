"""LeNet-5 for 32x32 images, with batch norm after each layer. As an AdderNet, all five layers add."""

from torch import Tensor, nn
from torch.nn.functional import max_pool2d, relu

from adder.models.resnet import ConvFactory


class LeNet5(nn.Module):
    def __init__(self, conv: ConvFactory, linear: ConvFactory, in_channels: int, num_classes: int) -> None:
        super().__init__()
        self.conv1 = conv(in_channels, 6, 5, bias=False)
        self.bn1 = nn.BatchNorm2d(6)
        self.conv2 = conv(6, 16, 5, bias=False)
        self.bn2 = nn.BatchNorm2d(16)
        self.fc1 = linear(400, 120, bias=False)
        self.bn3 = nn.BatchNorm1d(120)
        self.fc2 = linear(120, 84, bias=False)
        self.bn4 = nn.BatchNorm1d(84)
        self.fc3 = linear(84, num_classes, bias=False)
        self.bn5 = nn.BatchNorm1d(num_classes)

    def forward(self, x: Tensor) -> Tensor:
        x = max_pool2d(relu(self.bn1(self.conv1(x)), inplace=True), 2)
        x = max_pool2d(relu(self.bn2(self.conv2(x)), inplace=True), 2)
        x = relu(self.bn3(self.fc1(x.flatten(1))), inplace=True)
        x = relu(self.bn4(self.fc2(x)), inplace=True)
        logits: Tensor = self.bn5(self.fc3(x))
        return logits
