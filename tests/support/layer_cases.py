"""Every layer with arguments for it.

A case is a constructor call and the arguments of `forward`, written with the names of `Library`.
"""

import numpy as np

ACTIVATIONS = """
    Sigmoid() Tanh() LogSigmoid() Softsign() Tanhshrink() ReLU() ReLU(True) ReLU6() SELU() SiLU()
    Mish() Hardsigmoid() Hardswish(True) ELU(.5) CELU(2) Hardshrink() Softshrink(.2) Softmax(1)
    Softmin(0) LogSoftmax(-1) GLU() Softmax2d() GELU() GELU('tanh') Softplus(2,1) LeakyReLU(.2)
    RReLU() Hardtanh(-.5,.7) Threshold(.1,3) PReLU() PReLU(4,.1) Identity(3,x=1)
    Dropout(.3) Dropout(1) Dropout2d() AlphaDropout() FeatureAlphaDropout(.2)
"""
ON_IMAGES = """
    Linear(6,3) Linear(6,3,False) Flatten() Flatten(0,2) Unflatten(1,(2,-1))
    Conv2d(4,2,(2,3),(2,1),(0,1)) Conv2d(4,4,3,groups=4,bias=False)
    PixelShuffle(2) PixelUnshuffle(3) ChannelShuffle(2) Unfold(2,1,1,2)
    UpsamplingNearest2d(scale_factor=2) UpsamplingBilinear2d((4,9))
    Upsample(scale_factor=(1.5,2),mode='bicubic') AdaptiveAvgPool2d((None,2))
    LayerNorm(6) LayerNorm([6,6],bias=False) LayerNorm(6,elementwise_affine=False) RMSNorm(6)
    GroupNorm(2,4) GroupNorm(1,4,affine=False) LocalResponseNorm(3,.1) ZeroPad2d((1,0,2,3))
    AvgPool2d(2,divisor_override=3) FractionalMaxPool2d(2,3) FractionalMaxPool2d(2,None,.5,True)
"""
IN_EACH_DIMENSION = """
    Conv{}d(4,6,3) Conv{}d(4,6,2,2,1,2,2,False,'reflect') Conv{}d(4,2,2,padding='same')
    Conv{}d(4,2,4,padding='same',padding_mode='circular') Conv{}d(4,2,3,padding='valid')
    ConvTranspose{}d(4,6,3,2,1,1,2) BatchNorm{}d(4) BatchNorm{}d(4,momentum=None,bias=False)
    BatchNorm{}d(4,affine=False,track_running_stats=False) InstanceNorm{}d(4)
    InstanceNorm{}d(4,affine=True,track_running_stats=True)
    MaxPool{}d(2) MaxPool{}d(3,2,1,1,True,True)
    AvgPool{}d(2) AvgPool{}d(3,2,1,True,False) LPPool{}d(2,3,2) AdaptiveAvgPool{}d(4)
    AdaptiveMaxPool{}d(4) AdaptiveMaxPool{}d(2,True) ZeroPad{}d(1) ConstantPad{}d(2,3)
    ReflectionPad{}d(2) ReplicationPad{}d(1) CircularPad{}d(2) Dropout{}d()
"""
ON_PAIRS = """
    L1Loss() MSELoss(reduction='sum') MSELoss(False) MSELoss(reduce=False) SmoothL1Loss(beta=.5)
    HuberLoss(delta=.5) SoftMarginLoss() PoissonNLLLoss(full=True) KLDivLoss(log_target=True)
    BCEWithLogitsLoss(p(4),pos_weight=p(4)) MultiLabelSoftMarginLoss(p(4)) CosineSimilarity(0)
    PairwiseDistance(1.5,keepdim=True) Bilinear(4,4,2)
"""
PACKED = "utils.rnn.pack_padded_sequence(x(5,3,4), [2,5,3], enforce_sorted=False)"
CASES = [
    *[(layer, "x(2,4,6,6)") for layer in (ACTIVATIONS + ON_IMAGES).split()],
    *[(layer, "x(3,4), x(3,4)") for layer in ON_PAIRS.split()],
    *[
        (layer.format(dims), f"x(2,4{',6' * dims})")
        for layer in IN_EACH_DIMENSION.split()
        for dims in (1, 2, 3)
    ],
    *[
        (f"MaxUnpool{d}d(2)", f"*MaxPool{d}d(2,return_indices=True)(x(1,2{',4' * d}))")
        for d in (1, 2, 3)
    ],
    ("FractionalMaxPool3d(2,3)", "x(1,2,6,6,6)"),
    ("ConvTranspose2d(2,3,3,2)", "x(1,2,4,4), output_size=[10,9]"),
    ("Linear(3,2,dtype=torch.float64)", "x(3).double()"),
    ("BatchNorm1d(4)", "x(5,4)"),
    ("SyncBatchNorm(4)", "x(5,4,2)"),
    ("InstanceNorm1d(4)", "x(4,5)"),
    ("Fold(4,2)", "x(1,8,9)"),
    ("Embedding(5,3)", "i(5,2,4)"),
    ("Embedding(5,3,-2,1.)", "i(5,2,4)"),
    ("Embedding.from_pretrained(x(5,3),padding_idx=1)", "i(5,4)"),
    ("EmbeddingBag(5,3)", "i(5,2,4)"),
    ("EmbeddingBag(5,3,mode='sum',padding_idx=1)", "i(5,6), torch.tensor([0,2]), x(6)"),
    ("NLLLoss(p(4),ignore_index=1)", "x(6,4), i(4,6)"),
    ("CrossEntropyLoss(p(4),label_smoothing=.1)", "x(6,4), i(4,6)"),
    ("LinearCrossEntropyLoss(3,4,bias=True,ignore_index=1)", "x(6,3), i(4,6)"),
    ("MultiMarginLoss(2,.5,p(4))", "x(6,4), i(4,6)"),
    ("MultiLabelMarginLoss()", "x(1,4), torch.tensor([[3,0,-1,1]])"),
    ("BCELoss(p(4))", "p(3,4), p(3,4)"),
    ("HingeEmbeddingLoss(.5)", "x(6), x(6).sign()"),
    ("MarginRankingLoss(.5)", "x(6), x(6), x(6).sign()"),
    ("CosineEmbeddingLoss(.1)", "x(6,3), x(6,3), x(6).sign()"),
    ("GaussianNLLLoss(full=True)", "x(6), x(6), p(6)"),
    ("TripletMarginLoss(swap=True)", "x(6,3), x(6,3), x(6,3)"),
    ("TripletMarginWithDistanceLoss()", "x(6,3), x(6,3), x(6,3)"),
    ("CTCLoss()", "x(8,2,4).log_softmax(2), i(3,2,3) + 1, i(2,2) + 7, i(2,2) + 2"),
    ("RNN(4,3)", "x(5,2,4)"),
    ("RNN(4,3,2,'relu',False,True)", "x(2,5,4), x(2,2,3)"),
    ("GRU(4,3,2,dropout=.5,bidirectional=True)", "x(5,4), x(4,3)"),
    ("GRU(4,3)", f"{PACKED}, x(1,3,3)"),
    ("LSTM(4,3)", "x(5,2,4), (x(1,2,3), x(1,2,3))"),
    ("LSTM(4,3,2,batch_first=True,bidirectional=True,proj_size=2)", "x(2,5,4)"),
    ("LSTM(4,3,bidirectional=True)", PACKED),
    ("RNNCell(4,3,False,'relu')", "x(2,4), x(2,3)"),
    ("RNNCell(4,3)", "x(4)"),
    ("GRUCell(4,3)", "x(4), x(3)"),
    ("LSTMCell(4,3)", "x(2,4)"),
    ("LSTMCell(4,3)", "x(4), (x(3), x(3))"),
    ("MultiheadAttention(4,2)", "*[x(5,2,4)] * 3, attn_mask=x(5,5)"),
    ("MultiheadAttention(4,2,batch_first=True)", "*[x(2,5,4)] * 3, x(2,5) > 1, False"),
    ("MultiheadAttention(4,2,0,True,True,True,3,5)", "x(2,4), x(6,3), x(6,5)"),
    ("TransformerEncoderLayer(4,2,8,0.)", "x(5,2,4), src_key_padding_mask=x(2,5) > 1"),
    ("TransformerEncoderLayer(4,2,8,0.,'gelu',1e-3,True,True,False)", "x(2,5,4)"),
    ("TransformerDecoderLayer(4,2,8,0.,norm_first=True)", "x(5,2,4), x(3,2,4)"),
    (
        "Transformer(4,2,2,2,8,0.)",
        "x(5,2,4), x(3,2,4), tgt_mask=Transformer.generate_square_subsequent_mask(3)",
    ),
    ("TransformerEncoderLayer(4,2,8)", "x(5,2,4)"),
    ("Sequential(Linear(4,3),Sequential(),ReLU())[:2]", "x(4)"),
]


class Library:
    """Evaluates a case with `nn` of one library, and tensors that are the same in both."""

    def __init__(self, torch):
        numbers = np.random.default_rng(0)
        torch.manual_seed(0)
        self.names = {
            **vars(torch.nn),
            "torch": torch,
            "x": lambda *shape: torch.from_numpy(numbers.standard_normal(shape, np.float32)),
            "p": lambda *shape: torch.from_numpy(numbers.random(shape, np.float32)),
            "i": lambda bound, *shape: torch.from_numpy(numbers.integers(bound, size=shape)),
        }

    def __call__(self, text, **more):
        return eval(text, {**self.names, **more})
