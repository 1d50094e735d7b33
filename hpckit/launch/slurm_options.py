"""Until api/resumption.py calls `resume_extras`."""

from hpckit.schedulers.slurm.options import warning_signal as warning_signal
