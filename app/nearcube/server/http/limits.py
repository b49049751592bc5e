"""What the HTTP interface refuses. docs/api.md lists the same figures."""

MAX_BODY_BYTES = 64 << 20
MAX_BODY_VALUES = 16_000_000
MAX_BODY_CONTAINERS = 2_000_000
MAX_BODY_DEPTH = 200
MAX_HEAD_BYTES = 64 << 10
MAX_PROJECTED_NUMBERS = 10_000_000
MAX_PROJECTION_ENTRIES = 4_000_000_000
MAX_REQUESTS_IN_FLIGHT = 1024
MAX_BYTES_IN_FLIGHT = 256 << 20
STALL_SECONDS = 60
# Up to this size, a body is parsed sooner than it could be handed to a thread and back.
SMALL_BODY_BYTES = 256 << 10
