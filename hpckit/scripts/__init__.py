"""Other people's sbatch scripts: their mistakes, and job files made from them. Nothing in a script is ever run."""
