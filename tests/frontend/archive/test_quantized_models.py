"""Models that PyTorch has quantized: loaded, run, saved again, and loaded back by both."""

import copy
import io
from functools import cache

import numpy as np
import pytest

import embervm

pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore")]


def images(torch):
    nn = torch.nn

    class Residual(nn.Module):
        def __init__(self):
            super().__init__()
            self.left, self.right = nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.Conv2d(8, 8, 1)
            self.add, self.scale, self.join = (nn.quantized.FloatFunctional() for _ in range(3))

        def forward(self, x):
            y = self.add.add_relu(self.left(x), x)
            return self.join.cat([y, self.scale.mul(y, torch.sigmoid(self.right(x)))], 1)

    layers = [nn.Conv2d(3, 8, 3), nn.ReLU6(inplace=True), Residual()]
    layers += [nn.MaxPool2d(2), nn.Hardswish(), nn.Upsample(scale_factor=2), nn.LeakyReLU(0.1)]
    layers += [nn.ZeroPad2d(1), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Dropout()]
    return nn.Sequential(*layers, nn.Linear(64, 5)), (torch.randn(2, 3, 10, 10),)


def signals(torch):
    nn = torch.nn
    layers = [nn.Conv1d(2, 8, 3, dilation=2), nn.ReLU(), nn.MaxPool1d(2)]
    layers += [nn.ConvTranspose1d(8, 4, 3, 2), nn.ELU(), nn.GroupNorm(2, 4), nn.LayerNorm(17)]
    return nn.Sequential(*layers, nn.Linear(17, 3), nn.Tanh()), (torch.randn(2, 2, 20),)


def sequences(torch):
    nn = torch.nn

    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = nn.LSTM(6, 5, 2, batch_first=True, bidirectional=True)
            self.gru, self.head = nn.GRU(10, 4), nn.Linear(4, 3)
            self.cells = nn.ModuleList([nn.GRUCell(4, 4), nn.RNNCell(4, 4)])
            self.last = nn.LSTMCell(4, 4)

        def forward(self, x):
            y = self.gru(self.lstm(x)[0])[0][-1]
            for cell in self.cells:
                y = cell(y)
            return self.head(self.last(y)[0])

    return Tagger(), (torch.randn(3, 5, 6),)


def words(torch):
    nn = torch.nn

    class Words(nn.Module):
        def __init__(self):
            super().__init__()
            self.each, self.bag = nn.Embedding(9, 8), nn.EmbeddingBag(9, 8, mode="sum")

        def forward(self, indices, offsets):
            return torch.cat([self.each(indices), self.bag(indices, offsets)])

    return Words(), (torch.tensor([1, 8, 3, 3]), torch.tensor([0, 3]))


def static_eager(torch, model, inputs):
    tools = torch.ao.quantization
    model = tools.QuantWrapper(model).eval()
    model.qconfig = tools.get_default_qconfig("x86")
    for part in model.modules():
        if isinstance(part, torch.nn.ConvTranspose1d):
            part.qconfig = tools.default_qconfig
    tools.prepare(model, inplace=True)(*inputs)
    return tools.convert(model)


def static_fx(torch, model, inputs):
    from torch.ao.quantization import get_default_qconfig_mapping, quantize_fx

    observed = quantize_fx.prepare_fx(model, get_default_qconfig_mapping("x86"), inputs)
    observed(*inputs)
    return quantize_fx.convert_fx(observed)


def dynamic_int8(torch, model, inputs):
    return torch.ao.quantization.quantize_dynamic(model)


def dynamic_fp16(torch, model, inputs):
    return torch.ao.quantization.quantize_dynamic(model, dtype=torch.float16)


def weights_8bit(torch, model, inputs):
    tools = torch.ao.quantization
    return tools.quantize_dynamic(model, {"": tools.float_qparams_weight_only_qconfig})


@cache
def exported(make, quantize, form):
    import torch

    torch.manual_seed(0)
    model, inputs = make(torch)
    model = quantize(torch, model.eval(), inputs)
    module = torch.jit.trace(model, inputs) if form == "traced" else torch.jit.script(model)
    torch.jit.save(
        torch.jit.freeze(module.eval()) if form == "frozen" else module, f := io.BytesIO()
    )
    return f.getvalue(), inputs, torch.jit.load(io.BytesIO(f.getvalue()))(*inputs).detach().numpy()


@pytest.mark.parametrize("form", ["scripted", "traced", "frozen"])
@pytest.mark.parametrize(
    ("make", "quantize"),
    [
        *((make, static) for make in (images, signals) for static in (static_eager, static_fx)),
        (sequences, dynamic_int8),
        (sequences, dynamic_fp16),
        (words, weights_8bit),
    ],
)
def test_model_matches_and_survives_saving(engine, make, quantize, form):
    import torch

    data, inputs, expected = exported(make, quantize, form)
    arrays = [tensor.numpy() for tensor in inputs]
    module = embervm.load(io.BytesIO(data))
    embervm.save(module, saved := io.BytesIO())
    for ours in (module, copy.deepcopy(module), embervm.load(io.BytesIO(saved.getvalue()))):
        np.testing.assert_allclose(ours(*arrays), expected, atol=1e-5)
    theirs = torch.jit.load(io.BytesIO(saved.getvalue()))
    np.testing.assert_allclose(theirs(*inputs).detach().numpy(), expected, atol=1e-5)
