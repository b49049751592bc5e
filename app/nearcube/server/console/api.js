// Calls to the server. Paths are relative, so the console works under a proxy's prefix too.

const KEY = "nearcube-key";

export const keepKey = (key) => sessionStorage.setItem(KEY, key);
export const hasKey = () => Boolean(sessionStorage.getItem(KEY));
export const pathOf = (name) => `v1/collections/${encodeURIComponent(name)}`;

// Keeps integers that a double would round.
export const parse = (text) =>
  JSON.parse(text, (_, value, context) =>
    Math.abs(value) > Number.MAX_SAFE_INTEGER && /^-?\d+$/.test(context?.source) ? JSON.rawJSON(context.source) : value,
  );

async function send(method, path, body) {
  // A header holds bytes, and the server compares UTF-8.
  const key = String.fromCharCode(...new TextEncoder().encode(sessionStorage.getItem(KEY) ?? ""));
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  const response = await fetch(path, { method, headers, body: body && JSON.stringify(body) }).catch(() => {
    throw new Error("The server does not answer.");
  });
  if (response.ok) return response.text();
  const problem = await response.json().catch(() => ({}));
  throw Object.assign(new Error(problem.error?.message ?? `The server answered ${response.status}.`), {
    status: response.status,
  });
}

export const call = async (method, path, body) => parse(await send(method, path, body));

// The number of a collection's searches and their quantiles in seconds, estimated as Prometheus does.
export async function searchLatency(name) {
  const edges = (await send("GET", "metrics"))
    .split("\n")
    .filter((line) => line.startsWith(`nearcube_search_seconds_bucket{collection="${name}",`))
    .map((line) => line.match(/le="(.+)"} (.+)/).slice(1).map(Number));
  const searches = edges.at(-1)?.[1] ?? 0;
  const quantile = (share) => {
    const place = edges.findIndex(([, count]) => count >= share * searches);
    const [[low, below], [high, upTo]] = [edges[place - 1] ?? [0, 0], edges[place]];
    return Number.isFinite(high) ? low + ((high - low) * (share * searches - below)) / (upTo - below) : low;
  };
  return searches ? { searches, median: quantile(0.5), p99: quantile(0.99) } : null;
}
