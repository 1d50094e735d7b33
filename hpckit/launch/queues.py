"""Until api/resumption.py calls `resume_extras`."""

from hpckit.launch.layout import place as place
