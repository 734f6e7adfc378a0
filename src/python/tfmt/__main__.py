"""Runs the tfmt command line in this process, so that it can call back into Python."""

import os
import signal
import sys

from tfmt import _cli, _convert


def main() -> None:
    # Ctrl-C ends the command at once, and the library removes its temporary files.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_cli.run([b"tfmt", *map(os.fsencode, sys.argv[1:])], _convert))


if __name__ == "__main__":
    main()
