"""Random programs that the optimising tier takes whole: tensors of any size, and gradients.

A kind is a shape: a `table` is n by 3, a `square` n by n, and so on. Values stay small, and no
derivative has a kink where values like to be, so rounding cannot send two engines apart.
"""

import re

EXPRESSIONS = {
    "table": [
        *("({table} + {table})", "({table} * {row})", "({table} - {column}[:, None])"),
        *("{table}.tanh()", "{table}.sigmoid()", "torch.nn.functional.gelu({table})"),
        *("({square} @ {table}).sin()", "({table} @ torch.outer({row}, {row})).cos()"),
        *("{table}.softmax(0)", "{table}.log_softmax(1)", "torch.layer_norm({table} + x, [3])"),
        *("{table}[{index}]", "{table}.index_add(0, {index}, {table})", "{table}.flip(0)"),
        *("torch.where({mask}[:, None], {table}, {table})", "{table}.t().contiguous().t()"),
        *("torch.cat([{table}[1:], {table}[:1]])", "{row}.expand(x.size(0), 3)"),
        *("torch.stack([{column}, {column}, {column}], 1)", "{table}.double().sin().float()"),
        *("({table} * {float})", "{table}.reshape(-1).view(x.size(0), 3)", "{table}.detach()"),
        *("({table} if {bool} else {table})", "{table}.cumsum(0).tanh()"),
    ],
    "square": [
        *("({table} @ {table}.t())", "({column}[:, None] - {column})", "{square}.t()"),
        *("{square}.softmax(1)", "{square}.tril()", "{square}.masked_fill({mask}, 0.5)"),
    ],
    "column": [
        *("{table}.mean(1)", "{table}[:, 1]", "({table} @ {row})", "{square}.diagonal()"),
        *("{square}.sum(0).tanh()", "{column}[{index}]", "{mask}.float()", "{table}.logsumexp(1)"),
    ],
    "row": [
        *("{table}.sum(0).tanh()", "{table}[{mask}].sum(0).sin()", "({column} @ {table}).sin()"),
        *("{table}[::2].sum(0).cos()", "({row} * {row})", "{table}[0]"),
    ],
    "index": ["{index}.flip(0)", "({index} // 2)", "{index}[{index}]", "torch.arange(x.size(0))"],
    "mask": ["({index} % 2 == 0)", "(x[:, 0] > 0.25)", "(~{mask})", "({mask} & {mask})"],
    "float": ["0.5", "scale", "(1 / (1 + x.size(0)))", "float({row}.tanh().sum())"],
    "bool": ["(x.size(0) % 2 == 0)", "(x.size(0) > 3)", "bool({mask}.any())"],
}
LEAVES = {"table": "x", "square": "(x @ x.t())", "column": "x[:, 0]", "row": "w", "index": "i"}
LEAVES |= {"mask": "(i > 1)", "float": "scale", "bool": "True"}
# `@` is a fresh table, so that a write meets nothing that autograd has saved.
STATEMENTS = [
    *["@ = {table}"] * 4,
    "@ = {table}.clone()\n@[:, 1:] += {table}[:, :2]",
    "@ = {table}.clone()\n@[1:] = {table}[:-1]",
    "@ = {table} + 0\n@[:, 0].mul_({float})",
    "@ = {table}\nfor _ in range(2):\n    @ = (@ + {table}).tanh()",
    "@ = {table}\nfor k in range(x.size(0) % 4):\n    @ = (@ * 0.5 + {table}[k]).tanh()",
    "with torch.no_grad():\n    @ = {table} * 2",
]
INNER_GRADIENT = """with torch.enable_grad():
    leaf = {table}.detach().requires_grad_(True)
    energy = (leaf * {table}.detach()).tanh().sum() + (leaf[i] ** 2).sum()
    found = torch.autograd.grad([energy], [leaf])[0]
assert found is not None
@ = found"""


def random_tensor_program(random):
    """The text of `program(x, w, i, scale)`, where `i` has n indices below n."""
    tables, lines = ["x"], []

    def filled(template, depth):
        def hole(match):
            if match[1] == "table" and (depth <= 0 or random.random() < 0.4):
                return random.choice(tables[-3:])
            forms = EXPRESSIONS[match[1]]
            return filled(random.choice(forms), depth - 1) if depth > 0 else LEAVES[match[1]]

        return re.sub(r"\{(\w+)\}", hole, template)

    statements = random.choices(STATEMENTS, k=4)
    if random.random() < 0.3:
        statements.insert(random.randrange(4), INNER_GRADIENT)
    for template in statements:
        lines += filled(template.replace("@", name := f"t{len(tables)}"), 3).splitlines()
        tables.append(name)
    lines.append(filled(f"return {tables[-1]} + {{table}}, {{row}}", 2))
    header = "def program(x: Tensor, w: Tensor, i: Tensor, scale: float):"
    return "\n    ".join([header, *lines]) + "\n"
