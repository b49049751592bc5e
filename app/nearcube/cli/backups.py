"""`nearcube backup` and `nearcube restore`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from nearcube.cli.serve import DEFAULT_DATA, DataOption


def backup(file: Annotated[Path, Argument(help="The file to create.")], data: DataOption = DEFAULT_DATA) -> None:
    """Copy every collection to one file. The server can go on serving."""
    from nearcube.storage.backup import back_up

    print(f"Backed up {_listed(back_up(data, file))} to {file}")


def restore(file: Annotated[Path, Argument(help="A backup.")], data: DataOption = DEFAULT_DATA) -> None:
    """Fill a new data folder from a backup."""
    from nearcube.storage.backup import restore_backup

    print(f"Restored {_listed(restore_backup(file, data))} into {data}")


def _listed(names: list[str]) -> str:
    return ", ".join(names) or "no collections"
