"""A program, whoever wrote it.

A *program* is a graph of *instructions*, which are its nodes. An instruction takes earlier ones as its *operands*, may
*call* other *computations*, and has a result of zero or more *tensors*.

- `program.py` has `Program`, in which a format builds one, and `format.py` makes a format of such a function.
- `tables.py` declares the tables that hold programs. `rows.py` writes them, and `stored.py` reads them back.
- `graphs.py` has `ProgramGraphs`, the arrays that pruning, the memory estimate and explanations work on.
- `costs.py` declares the tables of FLOPs and bytes, and `steps.py` multiplies loops out.
"""
