"""`torch.nn.functional`: the layers as functions. Scripts inline them at each call."""

from embervm.nn.functional._activations import *
from embervm.nn.functional._attention import *
from embervm.nn.functional._dropouts import *
from embervm.nn.functional._embeddings import *
from embervm.nn.functional._losses import *
from embervm.nn.functional._norms import *
from embervm.nn.functional._pooling import *
from embervm.nn.functional._resizing import *
from embervm.ops.dispatch.functions import aten as _aten

bilinear = _aten.bilinear
channel_shuffle = _aten.channel_shuffle
conv1d = _aten.conv1d
conv2d = _aten.conv2d
conv3d = _aten.conv3d
conv_tbc = _aten.conv_tbc
conv_transpose1d = _aten.conv_transpose1d
conv_transpose2d = _aten.conv_transpose2d
conv_transpose3d = _aten.conv_transpose3d
cosine_similarity = _aten.cosine_similarity
linear = _aten.linear
native_channel_shuffle = _aten.native_channel_shuffle
one_hot = _aten.one_hot
pad = _aten.pad
pairwise_distance = _aten.pairwise_distance
pdist = _aten.pdist
pixel_shuffle = _aten.pixel_shuffle
pixel_unshuffle = _aten.pixel_unshuffle
scaled_dot_product_attention = _aten.scaled_dot_product_attention
