"""The registry of templates. To add a kernel for a job, add its entry here."""

import torch

from vkdelegate.backend.algorithms import panels, winograd
from vkdelegate.backend.ir.attention_kernels import AttentionLayer
from vkdelegate.backend.ir.integer_kernels import QuantizeRows
from vkdelegate.backend.ir.kernel import Pointwise, Rows, RowUpdate, Scatter, Sort
from vkdelegate.backend.ir.matmul_kernels import Contraction, Convolution3x3, Matmul
from vkdelegate.backend.ir.rounds import Rounds
from vkdelegate.backend.kernels import attention_templates as attention
from vkdelegate.backend.kernels import pointwise, rounds, rows, scatter, sort, strip_matmul
from vkdelegate.backend.kernels import product_templates as product
from vkdelegate.backend.kernels.template import Direct, Shader, Template

_PRODUCTS = [
    product.Tiled("tiles", Contraction, panels.QUADS),
    product.Strips("quantized strips", Contraction, panels.WORDS),
    product.Blocked("blocks", Contraction, panels.ROWS),
    product.Blocked("quantized blocks", Contraction, panels.WORDS),
    product.HalfTiles("float16 tiles", Contraction, panels.ROWS, torch.float16),
    product.HalfTiles("quantized float16 tiles", Contraction, panels.WORDS, torch.float16),
    product.IntegerTiles("int8 tiles", Contraction, panels.WORDS, torch.int8),
    product.HalfBlocks("float16 blocks", Contraction, panels.ROWS, torch.float16),
    product.HalfBlocks("quantized float16 blocks", Contraction, panels.WORDS, torch.float16),
    product.Cooperative("matrices", Contraction, panels.ROWS, torch.float16),
    product.Cooperative("quantized matrices", Contraction, panels.WORDS, torch.float16),
]

# Of two that cost the same, the earlier is taken.
TEMPLATES: list[Template] = [
    *_PRODUCTS,
    product.OneRow("one row", Matmul, Shader(strip_matmul.build_for_one_row, most_rows=1)),
    product.Quantizer("int8 activations", QuantizeRows),
    product.Winograd("Winograd F(2, 3)", Convolution3x3, winograd.F2, _PRODUCTS),
    product.Winograd("Winograd F(4, 3)", Convolution3x3, winograd.F4, _PRODUCTS),
    attention.Blocked("attention in blocks", AttentionLayer),
    attention.PerQuery("attention per query", AttentionLayer),
    attention.Unfused("attention around a softmax", AttentionLayer),
    scatter.RowsInOrder("rows in order", RowUpdate),
    scatter.RowsAtOnce("rows at once", RowUpdate),
    Direct("pointwise", Pointwise, Shader(pointwise.build)),
    Direct("rows", Rows, Shader(rows.build)),
    Direct("scatter", Scatter, Shader(scatter.build)),
    Direct("rounds", Rounds, Shader(rounds.build)),
    Direct("sort", Sort, Shader(sort.build)),
]
