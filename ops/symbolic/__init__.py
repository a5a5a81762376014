"""Sizes and arrays that stand for those of many calls. Formulas are written on them."""
