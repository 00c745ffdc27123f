"""ONNX models.

The `onnx` package reads a model and infers its shapes in a process of its own, which sends back an *outline*. The
modules `reading`, `model`, `nodes`, `inference`, `facts` and `symbols` run there.
"""
