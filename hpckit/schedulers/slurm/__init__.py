"""The Slurm scheduler."""
