"""What all front ends share: processes, connections, admission, threads and metrics. It knows none of them."""
