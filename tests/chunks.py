"""Replaces a document's chunks again and again, while every kind of read watches."""

from concurrent.futures import ThreadPoolExecutor

from serving import ids_of, ok

CHUNKS = 12


def replacing(version):
    points = [{"id": f"{version}-{n}", "vector": [n], "metadata": {"document": 1}} for n in range(CHUNKS)]
    return [{"delete": {"filter": {"document": 1}}}, {"upsert": {"points": points}}]


def check_no_reader_sees_half(ways, rounds=15):
    """Each of the `ways` to one collection writes and reads at the same time as the others."""
    ways[0].write(*replacing("first"))
    versions = [[f"{way}.{n}" for n in range(rounds)] for way in range(len(ways))]
    every_id = [f"{version}-{n}" for some in [["first"], *versions] for version in some for n in range(CHUNKS)]

    def write(collection, own):
        for version in own:
            assert collection.write(*replacing(version)) == [{"deleted": CHUNKS}, {"upserted": CHUNKS}]

    def read(collection):
        while not all(writer.done() for writer in writers):
            assert collection.count() == CHUNKS
            for points in (
                collection.search([0], k=50),
                collection.search_batch([[0]], k=50, recall=1, filter={"document": 1})[0],
                collection.list_all(),
                ok(collection.post("points/get", {"ids": every_id}))["points"],
            ):
                seen = [point_id.partition("-")[0] for point_id in ids_of(points)]
                assert seen == seen[:1] * CHUNKS != []

    with ThreadPoolExecutor(2 * len(ways)) as pool:
        writers = [pool.submit(write, *both) for both in zip(ways, versions, strict=True)]
        for each in [*writers, *[pool.submit(read, way) for way in ways]]:
            each.result()
