import os

import hypothesis
import pytest
import schemathesis
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import content_type_conformance, response_schema_conformance
from serving import Server, ok

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 25))


@pytest.fixture(scope="module")
def scratch():
    with Server("--memory") as server:
        yield server


def operations(document):
    """Every operation, in an order in which each finds what it needs."""
    found = [(method, path, spec) for path, methods in document["paths"].items() for method, spec in methods.items()]
    return sorted(found, key=lambda entry: (entry[0] == "delete", entry[1].endswith("/delete")))


def test_every_example_works(scratch):
    document = ok(scratch.client.get("/openapi.json"))
    for method, path, spec in operations(document):
        examples = {
            parameter["name"]: parameter["schema"]["examples"][0]
            for parameter in spec.get("parameters", [])
            if parameter["required"]
        }
        bodies = [None]
        if "requestBody" in spec:
            model = spec["requestBody"]["content"]["application/json"]["schema"]["$ref"].rpartition("/")[2]
            bodies = document["components"]["schemas"][model]["examples"]
        query = {name: value for name, value in examples.items() if f"{{{name}}}" not in path}
        for body in bodies:
            response = scratch.client.request(method, path.format(**examples), params=query, json=body)
            assert response.is_success, response.text


def test_no_request_gets_a_server_error(scratch):
    api = schemathesis.openapi.from_dict(ok(scratch.client.get("/openapi.json")))
    for operation in api.get_all_operations():
        scratch.create(4, name="fuzzed").upsert(["so-what"], [[1, 2, 3, 4]], [{"genre": "jazz"}])
        fuzz(scratch, operation.ok())


def fuzz(server, operation):
    @hypothesis.given(st.one_of(operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode))
    @hypothesis.settings(
        max_examples=EXAMPLES, derandomize=True, deadline=None, suppress_health_check=list(hypothesis.HealthCheck)
    )
    def check(case):
        # Aim at a collection that exists, or nearly every case would end at a 404.
        if "name" in (case.path_parameters or {}) and case.method.upper() not in ("PUT", "DELETE"):
            case.path_parameters["name"] = "fuzzed"
        checks = [not_a_server_error, content_type_conformance, response_schema_conformance]
        case.call_and_validate(base_url=server.url, checks=checks)

    check()
