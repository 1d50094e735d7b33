"""Reads existing sbatch scripts without running them, for `hpckit lint` and `hpckit import`.

`script.py` ties it together: `slurm_options.py` reads the `#SBATCH` lines, `statements.py` parses the rest, and
`tracer.py` follows it symbolically to the commands that it would run.
"""
