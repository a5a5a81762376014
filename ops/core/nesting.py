"""How deeply code and types may nest. The compiler's stages recurse, and rely on these bounds."""

# Blocks inside a function, in its source and in its IR, where whatever branches or loops is one.
DEEPEST_BLOCK = 100
# An `elif` is no deeper than its `if`, and the links of `a + b + c` all count as one level.
DEEPEST_EXPRESSION = 200
# Brackets in a type, and in an archive the classes that hold one another, such as submodules.
DEEPEST_TYPE = 50
# Names in a type when it is written out. `x = x, x` doubles them, and adds only one level.
LARGEST_TYPE = 100_000
# Characters. Python turns digits into an int, and back, in quadratic time.
LONGEST_NUMBER = 1000
