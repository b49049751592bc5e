import socket

import psutil
from serving import ok, refusal, wait_until


def test_groups_follow_links_filters_and_deletes(create):
    line = create(2)

    def groups(**body):
        return ok(line.post("duplicates", body))["groups"]

    assert groups(radius=1) == []
    places = {"a": 0, "far": 50, 'b"': 1, "x": 10, "c": 2, "y": 10}
    line.upsert(places, [[place, 0] for place in places.values()], [{"place": place} for place in places.values()])
    assert groups(radius=1) == [["a", 'b"', "c"], ["x", "y"]]
    assert groups(radius=0.5, recall=1) == groups(radius=1, filter={"place": {"$ne": 1}}) == [["x", "y"]]
    assert groups(radius=1, filter={"place": 7}) == []
    line.delete(ids=["y"])
    assert groups(radius=1) == [["a", 'b"', "c"]]
    for body, field in [({}, "radius"), ({"radius": -1}, "radius"), ({"radius": 1, "recall": 0}, "recall")]:
        assert field in refusal(line.post("duplicates", body))


def test_searches_go_on_and_the_work_stops_when_the_caller_leaves(start_server, rng):
    server = start_server("--memory")
    process, slow = psutil.Process(server.process.pid), server.create(128)
    vectors = rng.normal(size=(80_000, 128))
    slow.upsert(range(80_000), vectors)
    slow.settle()

    def seconds_used():
        return sum(process.cpu_times()[:2])

    began, body = seconds_used(), '{"radius": 1, "recall": 1}'
    assert ok(slow.post("duplicates", body)) == {"groups": []}
    whole, began = seconds_used() - began, seconds_used()
    with socket.create_connection((server.client.base_url.host, server.client.base_url.port)) as caller:
        head = f"POST {slow.path}/duplicates HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
        caller.sendall((head + body).encode())
        wait_until(lambda: seconds_used() > began + whole / 20, "the join to get going")
        assert slow.search(vectors[7], k=1, recall=1)[0]["id"] == "7"
    # Joins take turns, so this one is answered only once the first has ended.
    assert ok(slow.post("duplicates", {"radius": 1, "filter": {"absent": 1}})) == {"groups": []}
    assert seconds_used() - began < 0.8 * whole
    assert "Traceback" not in server.log
