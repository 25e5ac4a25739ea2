"""`python -m tickline` runs the command that was installed with the package."""

import os
import signal
import sys
from importlib.metadata import files

if __name__ == "__main__":
    (command,) = (file for file in files("tickline") or () if file.name == "tickline")
    # Python ignores these for its own sake, and the command would hand that on to the programs that it runs.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(command.locate(), ["tickline", *sys.argv[1:]])
