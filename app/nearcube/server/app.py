"""The front ends that the server speaks. A new one gets a folder beside `native/`, and a place in this list."""

from nearcube.server.console.routes import console_front_end
from nearcube.server.http.gateway import Gateway
from nearcube.server.http.service import Service
from nearcube.server.native.app import native_front_end


def create_app(service: Service) -> Gateway:
    """The ASGI application. It answers 503 until the database has been loaded."""
    native = native_front_end()
    return Gateway(service, [console_front_end(native.error_response), native])
