"""Flax Linen modules built from shared layers. They know no task and no sweep.

Shapes are written with R rows, S source columns, T target columns, D the width, H heads and
V the vocabulary; Q and K are the query and key columns of an attention. Between layers the
tokens lie flat, as [R × T, D], because XLA fuses poorly across reshapes.
"""
