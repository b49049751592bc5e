"""What the HTTP interface refuses. docs/api.md lists the same figures."""

MAX_BODY_BYTES = 64 << 20
MAX_BATCH = 10_000
MAX_ID_LENGTH = 2048
MAX_REQUESTS_IN_FLIGHT = 1024
MAX_BYTES_IN_FLIGHT = 256 << 20
STALL_SECONDS = 60
