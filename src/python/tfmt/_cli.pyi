"""The types of the compiled module that holds the command line."""

from types import ModuleType

def run(words: list[bytes], calls: ModuleType, /) -> int: ...
