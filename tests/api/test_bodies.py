"""A large body is parsed in pieces. Wherever it is cut, the result has to be that of parsing it whole."""

import json

import hypothesis
import pytest
from hypothesis import strategies as st
from serving import ok, refusal

from nearcube.errors import InvalidInputError
from nearcube.server.http import bodies
from nearcube.server.native.operations import PatchBody, UpsertBody, WriteBody
from nearcube.server.native.search import BatchBody

TEXTS = st.text('"\\{}[],: aé', max_size=6) | st.just('"points":[')
VALUES = st.recursive(
    TEXTS | st.integers(0, 9),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXTS | st.just("points"), inner, max_size=2),
    max_leaves=4,
)
OBJECTS = st.dictionaries(TEXTS | st.sampled_from(["points", "vectors"]), VALUES, max_size=2)
VECTORS = st.sampled_from([[1, 2.5], [], "AACAPw==", {"indices": [1], "values": [2]}])
POINT = st.fixed_dictionaries({"id": TEXTS.filter(bool), "vector": VECTORS}, optional={"metadata": OBJECTS})
POINTS = st.fixed_dictionaries({"points": st.lists(POINT, max_size=5)})
STEPS = st.one_of(
    st.fixed_dictionaries({"upsert": POINTS}),
    st.fixed_dictionaries({"patch": POINTS | st.fixed_dictionaries({"filter": OBJECTS, "metadata": OBJECTS})}),
    st.just({"delete": {"ids": ["a"]}}),
)
BODIES = st.one_of(
    st.tuples(st.sampled_from([UpsertBody, PatchBody]), POINTS),
    st.tuples(st.just(WriteBody), st.fixed_dictionaries({"operations": st.lists(STEPS, max_size=3)})),
    st.tuples(st.just(BatchBody), st.fixed_dictionaries({"filter": OBJECTS, "vectors": st.lists(VECTORS, max_size=5)})),
)
A, B = '{"id":"a","vector":[1]}', '{"id":"b","vector":[2]}'


def both_ways(model, text, scan_bytes):
    def outcome(parse, *checkpoint):
        try:
            return parse(model, text, *checkpoint).__dict__
        except InvalidInputError as error:
            return str(error)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bodies, "QUICK_VALUES", -1)
        patch.setattr(bodies, "PIECE_BYTES", 1)
        patch.setattr(bodies, "SCAN_BYTES", scan_bytes)
        return outcome(bodies.parse_in_pieces, lambda: None), outcome(bodies.parse_whole)


@hypothesis.given(BODIES, st.sampled_from([None, 1]), st.integers(1, 40), st.integers(0), st.sampled_from(b'"\\{}[], '))
@hypothesis.settings(
    max_examples=150, derandomize=True, deadline=None, suppress_health_check=list(hypothesis.HealthCheck)
)
def test_pieces_add_up_to_the_whole(body, indent, scan_bytes, place, stray):
    model, text = body[0], json.dumps(body[1], indent=indent, ensure_ascii=False).encode()
    in_pieces, whole = both_ways(model, text, scan_bytes)
    assert isinstance(whole, dict)
    assert in_pieces == whole
    place %= len(text)
    in_pieces, whole = both_ways(model, text[:place] + bytes([stray]) + text[place + 1 :], scan_bytes)
    # Of several faults, either may be named first.
    assert in_pieces == whole or (isinstance(in_pieces, str) and isinstance(whole, str))


@pytest.mark.parametrize(
    ("model", "text"),
    [
        (UpsertBody, f'{{"points":[{A},{B},]}}'),
        (UpsertBody, f'{{"points":[{A},{B}}}}}'),
        (UpsertBody, f'{{"points":[{A},{B},{{"id":"c","vector":[1,null]}}]}}'),
        (UpsertBody, f'{{"points":[{A}],"points":[{B}]}}'),
        (UpsertBody, f'{{"points":[{A}],"\\u0070oints":[]}}'),
        (UpsertBody, f'{{"points":[{A}],{" " * 300}"points"{" " * 300}:[]}}'),
        (UpsertBody, f'\ufeff{{"points":[{A},{B}]}}'),
        (UpsertBody, f'{{"points":[{A},{{"id":"b","metadata":{{"a":{"[" * 198}{"]" * 198}}}}}]}}'),
        (UpsertBody, f'{{"points":[{",".join([A] * 10_001)}]}}'),
        (WriteBody, f'{{"operations":[{{"delete":{{"ids":[]}}}},{{"patch":{{"points":[{A},{{"id":""}}]}}}}]}}'),
    ],
    ids=range(10),
)
def test_odd_and_bad_bodies_fare_the_same(model, text):
    in_pieces, whole = both_ways(model, text.encode(), 4096)
    assert in_pieces == whole or whole.startswith(f"{in_pieces}, not")


def test_a_large_body_is_stored_whole_or_has_its_bad_point_named(create):
    collection = create(2)
    points = [{"id": f"{n:04}", "vector": [n, 1], "metadata": {"text": '"},{\\' * 50}} for n in range(3000)]
    bad = [*points, {"id": "bad", "vector": [1, "2"]}]
    assert "points[3000].vector[1] should be" in refusal(collection.post("points", {"points": bad}))
    assert collection.count() == 0
    assert ok(collection.post("points", {"points": points})) == {"upserted": 3000}
    assert collection.list_all() == points
