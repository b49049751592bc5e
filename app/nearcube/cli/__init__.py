"""The `nearcube` command. Each command imports what it needs as it runs, so that --help is quick."""

import sys

import typer

from nearcube.cli import backups, node, queries, serve, transfer
from nearcube.errors import NearcubeError

app = typer.Typer(
    help="Nearest-neighbour search from random projections and ε-cells.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(serve.serve)
app.command()(node.node)
app.command("import")(transfer.import_points)
app.command("export")(transfer.export_points)
app.command()(queries.search)
app.command("list")(queries.list_collections)
app.command()(backups.backup)
app.command()(backups.restore)


def main() -> None:
    try:
        app(prog_name="nearcube")
    except (NearcubeError, OSError) as error:
        sys.exit(f"nearcube: {error}")
