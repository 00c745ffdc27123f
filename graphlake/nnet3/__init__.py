"""Kaldi nnet3: networks, the graphs of requests, and compiled computations."""
