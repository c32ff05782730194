"""What the name of a shield's file says of its form."""

from pathlib import Path

from verishield.errors import InputError
from verishield.io.sources import Frame
from verishield.resources.files import StrPath

TABLES = ".csv", ".tsv", ".parquet"
EXPORTS = {".prism": "prism", ".smt2": "smtlib", ".py": "python"}


def is_table(path: StrPath) -> bool:
    """Whether a file's name says that it is a table."""
    return isinstance(path, Frame) or Path(path).suffix.lower() in TABLES


def check_name(path: StrPath) -> None:
    """Refuse a name that promises a format in which no shield is written."""
    if Path(path).suffix.lower() not in (".shield", *TABLES, *EXPORTS):
        raise InputError(
            f"{path}: the name must end in .shield, in {', '.join(TABLES)} for a table, "
            f"or in {', '.join(EXPORTS)} for a symbolic shield's formulas"
        )
