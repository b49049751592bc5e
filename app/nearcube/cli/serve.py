"""`nearcube serve`."""

import logging
import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Option

from nearcube.errors import InvalidInputError
from nearcube.machine import default_workers
from nearcube.model.limits import MAX_SHARDS
from nearcube.server.http.logs import LogFormat, start_logging
from nearcube.settings import is_loopback

DEFAULT_DATA = Path("nearcube-data")
DataOption = Annotated[Path, Option(envvar="NEARCUBE_DATA", help="The data folder.")]

log = logging.getLogger(__name__)


def serve(
    host: Annotated[str, Option(envvar="NEARCUBE_HOST", help="Any address but loopback needs a key.")] = "127.0.0.1",
    port: Annotated[int, Option(envvar="NEARCUBE_PORT", min=0, max=65535, help="0 picks a free one.")] = 8000,
    data: DataOption = DEFAULT_DATA,
    memory: Annotated[
        bool, Option("--memory", envvar="NEARCUBE_MEMORY", help="Use no data folder, and lose everything on exit.")
    ] = False,
    api_key: Annotated[str, Option(envvar="NEARCUBE_API_KEY", help="The key that requests must carry.")] = "",
    read_key: Annotated[str, Option(envvar="NEARCUBE_READ_KEY", help="A second key, which can only read.")] = "",
    make_key: Annotated[
        bool, Option("--make-key", envvar="NEARCUBE_MAKE_KEY", help="If no key is given, make one in DATA/api-key.")
    ] = False,
    access_log: Annotated[
        bool, Option("--access-log", envvar="NEARCUBE_ACCESS_LOG", help="Log every request.")
    ] = False,
    log_format: Annotated[
        LogFormat, Option(envvar="NEARCUBE_LOG_FORMAT", help="auto is text in a terminal, and JSON elsewhere.")
    ] = "auto",
    workers: Annotated[
        int | None, Option(envvar="NEARCUBE_WORKERS", min=1, max=256, help="Processes; by default, to suit the cores.")
    ] = None,
    ray: Annotated[
        str, Option(envvar="NEARCUBE_RAY", help="Serve a Ray cluster: its head's HOST:PORT, or local to start one.")
    ] = "",
    shards: Annotated[
        int | None,
        Option(envvar="NEARCUBE_SHARDS", min=1, max=MAX_SHARDS, help="With --ray, the default for new collections."),
    ] = None,
) -> None:
    """Start the service."""
    from nearcube.server.http.access import Access
    from nearcube.server.http.listener import listen

    api_key, read_key = api_key.strip(), read_key.strip()
    if not api_key and not (make_key and not memory):
        if make_key:
            raise InvalidInputError("--make-key keeps its key in the data folder; with --memory, set NEARCUBE_API_KEY")
        if not is_loopback(host):
            raise InvalidInputError(f"listening on {host!r} needs an API key: set NEARCUBE_API_KEY, or pass --make-key")
        if read_key:
            raise InvalidInputError("a read-only key needs an API key beside it: set NEARCUBE_API_KEY")
    if read_key and read_key == api_key:
        raise InvalidInputError("the read-only key should differ from the API key")
    if ray and memory:
        raise InvalidInputError("shards are kept in data folders, so --ray does not go with --memory")
    if shards and not ray:
        raise InvalidInputError("--shards needs --ray")
    workers = workers or (1 if memory or ray else default_workers())
    if workers > 1 and (memory or ray):
        raise InvalidInputError(f"{'--memory' if memory else '--ray'} runs one worker: leave out --workers")
    if workers > 1 and sys.platform != "linux":
        raise InvalidInputError("more than one worker needs Linux: leave out --workers, or run the container")

    from nearcube.storage.folder import DataFolder
    from nearcube.storage.volume import is_volume

    if not ray and not memory and is_volume(data):
        raise InvalidInputError(f"{data} holds a cluster's shards: serve it with --ray")

    start_logging(log_format)
    # A front end keeps nothing but a key, and may share its folder with a node.
    is_front_end = ray not in ("", "local")
    folder = None if memory or (is_front_end and (api_key or not make_key)) else DataFolder(data)
    if not is_front_end:
        log.info("Keeping data in %s", folder.root if folder else "memory only")
    if folder and make_key and not api_key:
        api_key, key_file = folder.lasting_key()
        log.info("The API key is in %s", key_file)

    from nearcube.server.processes import Options, serve_alone, serve_with_workers

    options = Options(Access(api_key.encode() or None, read_key.encode() or None), access_log, log_format)
    listener = listen(host, port)
    if folder and workers > 1:
        with closing(folder):
            return serve_with_workers(listener, folder.root, workers, options)

    from nearcube.cluster.joining import on_ray
    from nearcube.database.local import LocalDatabase

    with on_ray(ray, data, shards) if ray else closing(LocalDatabase(folder)) as database:
        serve_alone(listener, database, options, remote=bool(ray))
