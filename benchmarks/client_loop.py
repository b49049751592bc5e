"""Times searches through one Python client, one after another. clients.py runs this in that client's environment."""

import json
import sys
import time
from urllib.parse import urlsplit

import numpy as np

name, url, queries_file, k, recall = sys.argv[1:]
address, k, recall = urlsplit(url), int(k), float(recall)

if name == "nearcube":
    from nearcube import Client

    client = Client(address.netloc)
    collection = client.collection(client.list_collections()[0]["name"])

    def search(query: np.ndarray) -> list[str]:
        return [hit.id for hit in collection.search(query, k, recall=recall, include=[])]
else:
    import chromadb

    client = chromadb.HttpClient(address.hostname, address.port, settings=chromadb.Settings(anonymized_telemetry=False))
    collection = client.get_collection("benchmark", embedding_function=None)

    def search(query: np.ndarray) -> list[str]:
        return collection.query(query_embeddings=query[None], n_results=k, include=["distances"])["ids"][0]


queries = np.load(queries_file)
found = list(map(search, queries))  # Also the warm-up.
start = time.perf_counter()
for query in queries:
    search(query)
print(json.dumps({"qps": len(queries) / (time.perf_counter() - start), "found": found}))
