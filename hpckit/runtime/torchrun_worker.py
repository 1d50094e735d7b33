"""Run as a script by torchrun: becomes the rank wrapper, without the signals that torchrun has to ignore.

A shell cannot do this, as it may not reset a signal that it inherited ignored.
"""

import os
import signal
import sys

if __name__ == "__main__":
    for number in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGINT, signal.SIGQUIT, signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execvp(sys.argv[1], sys.argv[1:])
