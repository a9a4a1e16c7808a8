"""All that passes to and from a worker, as typed, plain data. It needs Python 3.9 and nothing else."""
