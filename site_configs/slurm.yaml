description: This Slurm cluster, as sinfo describes it.
scheduler: slurm
discover: true
poll_interval_s: 10
