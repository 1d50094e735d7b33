# Hides the shipped profile on the test cluster, whose controller has nothing else to do.
extends: slurm
poll_interval_s: 1
