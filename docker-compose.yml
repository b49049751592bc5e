# `docker compose up` serves on http://127.0.0.1:8000. Unless NEARCUBE_API_KEY is set, the first start makes a key:
#     docker compose exec nearcube cat /data/api-key
services:
  nearcube:
    build: .
    ports:
      - "127.0.0.1:${NEARCUBE_PORT:-8000}:8000"
    environment:
      - NEARCUBE_API_KEY
      - NEARCUBE_READ_KEY
    volumes:
      - data:/data
      - kernels:/cache
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # Time to finish the requests in flight.
    stop_grace_period: 1m
    restart: unless-stopped

volumes:
  data:
  kernels:
