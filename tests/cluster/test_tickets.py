"""The order in which an actor makes changes, with the test choosing when each message arrives."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from serving import PATIENCE

from nearcube.cluster import tickets as module
from nearcube.cluster.tickets import LapsedError, Tickets


def staged(tickets, made, *names, lane="shard"):
    return [tickets.stage(lane, partial(made.append, name)) for name in names]


def test_a_late_change_never_follows_a_newer_one(monkeypatch):
    monkeypatch.setattr(module, "GRACE_SECONDS", 0)
    tickets, made = Tickets(), []
    [elsewhere] = staged(tickets, made, "elsewhere", lane="another")
    old, new = staged(tickets, made, "old", "new")
    tickets.confirm(new)
    with pytest.raises(LapsedError):
        tickets.confirm(old)
    tickets.confirm(elsewhere)
    assert made == ["new", "elsewhere"]


def test_a_ticket_is_good_once_and_only_where_it_was_given():
    tickets, successor, made = Tickets(), Tickets(), []
    used, discarded = staged(tickets, made, "used", "discarded")
    staged(successor, made, "the successor's")
    tickets.confirm(used)
    tickets.discard(discarded)
    for where, ticket in [(tickets, used), (tickets, discarded), (successor, used)]:
        with pytest.raises(LapsedError):
            where.confirm(ticket)
    assert made == ["used"]


def test_tickets_that_come_back_within_the_grace_keep_their_order(monkeypatch):
    monkeypatch.setattr(module, "GRACE_SECONDS", PATIENCE)
    tickets, made = Tickets(), []
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(tickets.confirm, reversed(staged(tickets, made, *range(8)))))
    assert made == list(range(8))


def test_a_slow_change_that_has_begun_is_not_overtaken(monkeypatch):
    monkeypatch.setattr(module, "GRACE_SECONDS", 0)
    tickets, made, begun, go_on = Tickets(), [], threading.Event(), threading.Event()
    slow = tickets.stage("shard", lambda: (begun.set(), go_on.wait(), made.append("slow")))
    [new] = staged(tickets, made, "new")
    with ThreadPoolExecutor(2) as pool:
        pool.submit(tickets.confirm, slow)
        begun.wait()
        waiting = pool.submit(tickets.confirm, new)
        with pytest.raises(TimeoutError):
            waiting.result(0.05)
        go_on.set()
    assert made == ["slow", "new"]
