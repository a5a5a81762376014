"""Loops over numbers and lists of numbers, as machine code.

rewriting   the pass: a loop that has a native form can hand its remaining rounds over to it
handover    when that pays, and the call itself
generator   the loop's control flow as LLVM text, with `numbers`, `lists` and `iterables`
runtime     native lists: their memory, and their way from and to Python
assembler   the notation that all of these write LLVM in
"""
