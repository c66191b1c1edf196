"""A compiler from a JAX function of one configuration to a CPU program that has a configuration in each SIMD lane.

The networks of variational Monte Carlo are too narrow to fill vectors along their channels, but they are evaluated
on thousands of configurations. In lanes, every operation on a number becomes the same operation on a vector, and no
lane sees another. A traced function then has only four kinds of operation:

- those on the parameters alone are done once a step, in JAX, and give the program's weights;
- those that move numbers about become tables of indices, and no work;
- matrix products and convolutions become one contraction over such tables;
- all others are made of elementwise operations, which are fused into loops, and of reductions.

`translate.py` reads the function into the graph of `graph.py`, `layout.py` places that graph in memory, and
`backend/cpu/lanes.py` compiles and runs it. `known.py` and `ties.py` refuse what the rules do not fully know, and
whoever uses a program has it compared with XLA by `watch.py`.

All shapes in this package are those for one configuration: the lanes are never an axis of an array.
"""
