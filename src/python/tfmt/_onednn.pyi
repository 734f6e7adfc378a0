"""The types of the compiled module behind tfmt.pack."""

from tfmt._core import Reader
from tfmt._rules import Output, RuleList

def set_isa(isa: str, /) -> None: ...
def pack_file(
    input: Reader, operations: RuleList, add: bool, output: Output, /
) -> tuple[str, list[str]]: ...
