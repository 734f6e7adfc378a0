"""Runs the tfmt command line, which is a program of its own inside the package."""

import os
import sys
from pathlib import Path


def main() -> None:
    os.execv(Path(__file__).parent / "bin" / "tfmt", ["tfmt", *sys.argv[1:]])


if __name__ == "__main__":
    main()
