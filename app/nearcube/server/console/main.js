// The page. Whatever comes from the server goes into it as text, never as HTML.

import { call, hasKey, keepKey, parse, pathOf, searchLatency } from "./api.js";
import { CubeView } from "./cube.js";
import { createDemo } from "./demo.js";

const REFRESH_MS = 2000;

const $ = (id) => document.getElementById(id);
const form = $("search").elements;
const cube = new CubeView($("cube"));
const number = (value) => Math.round(value).toLocaleString("en");
const milliseconds = (seconds) => `${Number((seconds * 1000).toPrecision(2))} ms`;

// The collection on show: its name, its last search, and the state of its index when it was drawn.
let shown = {};
let refreshFailed = false;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function write(texts) {
  for (const [id, text] of Object.entries(texts)) if ($(id).textContent !== text) $(id).textContent = text;
}

function showOnly(section) {
  for (const id of ["unlock", "empty", "collection"]) $(id).hidden = id !== section;
}

function complain(message) {
  write({ problem: message });
  $("problem").hidden = !message;
}

// Runs a task and shows its failure. Says whether it succeeded.
async function attempt(task) {
  try {
    await task();
    return true;
  } catch (error) {
    if (error.status === 401) showOnly("unlock");
    complain(error.status !== 401 ? error.message : hasKey() ? "That API key is wrong." : "");
    return false;
  }
}

const handler = (task) => (event) => {
  event.preventDefault();
  complain("");
  attempt(task);
};

function showList(collections, current) {
  const listed = JSON.stringify([collections, current]);
  if ($("collections").dataset.listed === listed) return;
  $("collections").dataset.listed = listed;
  const link = ({ name, count }) =>
    element("a", { href: `#${name}`, ariaCurrent: name === current ? "page" : null }, name, element("small", {}, number(count)));
  $("collections").replaceChildren(...collections.map((collection) => element("li", {}, link(collection))));
}

async function refresh() {
  const { collections } = await call("GET", "v1/collections");
  const name = (collections.find((entry) => `#${entry.name}` === location.hash) ?? collections[0])?.name;
  showList(collections, name);
  if (name !== shown.name) {
    shown = { name };
    $("search").reset();
    form.using.replaceChildren();
    $("hits").hidden = true;
    write({ verdict: "" });
  }
  const view = shown;
  if (!name) return showOnly("empty");
  const [state, latency] = await Promise.all([call("GET", pathOf(name)), searchLatency(name)]);
  if (view !== shown) return;
  offerVectors(Object.keys(state.vectors));
  showFigures({ ...state, ...state.vectors[form.using.value] }, latency);
  showOnly("collection");
  if (!view.suggested && state.count) {
    view.suggested = true;
    const { points } = await call("GET", `${pathOf(name)}/points?limit=1&include=metadata`);
    if (view === shown && form.by.value === "id") form.query.value ||= points[0]?.id ?? "";
  }
  const drawn = String([form.using.value, state.count, state.index.buckets, state.index.unfiled]);
  if (drawn !== view.drawn) {
    view.drawn = drawn;
    await draw(view);
  }
}

function offerVectors(names) {
  if (String(names) === String([...form.using.options].map(({ value }) => value)) && form.using.length) return;
  form.using.replaceChildren(...names.map((value) => element("option", { value }, value || "(no name)")));
  $("using").hidden = names.length === 1 && !names[0];
}

function showFigures({ name, dim, metric, sparse, count, indexing, index }, latency) {
  const audited = index.measured_recall !== null;
  write({
    name,
    settings: `${number(dim)} ${sparse ? "sparse " : ""}dimensions, ${metric}`,
    count: number(count),
    state: indexing ? "indexing; all are searchable" : "indexed",
    recall: audited ? index.measured_recall.toFixed(3) : "–",
    audited: audited ? `${number(index.audited_queries)} searches audited` : "no search audited yet",
    latency: latency ? milliseconds(latency.median) : "–",
    slowest: latency ? `p99 ${milliseconds(latency.p99)}, of ${number(latency.searches)} searches` : "no search yet",
    buckets: number(index.buckets),
    "bucket-sizes": `mean ${number(index.mean_bucket)} points, largest ${number(index.largest_bucket)}`,
  });
}

async function draw(view) {
  const search = view.search;
  const picture = await call("POST", `${pathOf(view.name)}/inspect`, search ?? { using: form.using.value });
  if (view !== shown || search !== view.search) return;
  const { bars, bar_width: width, dims, epsilon, positions, probe } = picture;
  cube.show(picture);
  const caption = [`${number(positions.length)} sampled points; ε = ${Number(epsilon.toPrecision(3))}.`];
  if (dims > 3) caption.push(`These are the first 3 of its ${dims} axes.`);
  if (!probe) caption.push("Colours tell buckets apart. Drag to turn.");
  if (probe?.probed_buckets) {
    caption.push(`The search probed ${number(probe.probed_buckets)} buckets, with ${number(probe.probed_points)} points.`);
  }
  if (probe?.scanned_points) caption.push(`It scanned ${number(probe.scanned_points)} points without using cells.`);
  write({ "cube-caption": caption.join(" ") });
  document.querySelector(".legend").hidden = !probe;
  $("bars").replaceChildren(
    ...bars.map((count, n) => {
      const bar = element("div", { title: `${count} buckets of ${n * width + 1} to ${(n + 1) * width} points` });
      bar.style.height = `${(100 * count) / Math.max(...bars)}%`;
      return bar;
    }),
  );
  const scale = bars.length ? ["1 point", `${number(bars.length * width)} points`] : ["No points are in cells yet."];
  $("bar-scale").replaceChildren(...scale.map((text) => element("span", {}, text)));
}

function readJson(text, what) {
  try {
    return parse(text);
  } catch (error) {
    throw new Error(`The ${what} is not valid JSON: ${error.message}`);
  }
}

// As JSON, or as Python and NumPy print it.
function readVector(text) {
  if (text.trim().startsWith("{")) return readJson(text, "sparse vector");
  return (text.match(/[^\s,;[\]()]+/g) ?? []).map((word) => {
    if (!Number.isFinite(Number(word))) throw new Error(`The vector should be numbers, and holds “${word}”.`);
    return Number(word);
  });
}

async function search() {
  const [view, query] = [shown, form.query.value];
  const body = {
    ...(form.by.value === "id" ? { id: query } : { vector: readVector(query) }),
    using: form.using.value,
    k: form.k.valueAsNumber,
    recall: form.recall.valueAsNumber,
    filter: form.filter.value.trim() ? readJson(form.filter.value, "filter") : null,
  };
  const path = `${pathOf(view.name)}/search`;
  view.asked = body;
  const { hits } = await call("POST", path, body);
  const exact = form.compare.checked ? (await call("POST", path, { ...body, recall: 1 })).hits : null;
  if (view !== shown || view.asked !== body) return;
  // A hit that ties with the last true neighbour is as good as it.
  const right = exact && hits.filter((hit) => hit.distance <= exact.at(-1)?.distance).length;
  const found = new Set(hits.map((hit) => hit.id));
  const missed = (exact ?? []).filter((hit) => !found.has(hit.id)).slice(0, (exact?.length ?? 0) - right);
  const rows = [...hits.map((hit, n) => hitRow(hit, n + 1)), ...missed.map((hit) => hitRow(hit, "missed"))];
  $("hits").tBodies[0].replaceChildren(...rows);
  $("hits").hidden = !rows.length;
  const verdict = exact ? `Found ${right} of the ${exact.length} exact neighbours.` : `${hits.length} hits.`;
  write({ verdict: hits.length ? verdict : "No points match." });
  view.search = body;
  await draw(view);
}

function hitRow({ id, distance, metadata }, rank) {
  const follow = handler(() => {
    [form.by.value, form.query.value] = ["id", id];
    return search();
  });
  const pairs = Object.entries(metadata).map(([key, value]) => `${key}: ${JSON.stringify(value)}`);
  const cells = [
    rank,
    element("button", { onclick: follow, title: "Search near this point" }, id),
    distance.toPrecision(4),
    element("div", {}, pairs.join(", ")),
  ];
  return element("tr", { className: rank === "missed" ? rank : "" }, ...cells.map((cell) => element("td", {}, cell)));
}

async function keepRefreshing() {
  if (!document.hidden && $("unlock").hidden) {
    const failed = !(await attempt(refresh));
    if (refreshFailed && !failed) complain("");
    refreshFailed = failed;
  }
  setTimeout(keepRefreshing, REFRESH_MS);
}

$("search").onsubmit = handler(search);
$("unlock").onsubmit = handler(() => {
  keepKey($("unlock").elements.key.value.trim());
  $("unlock").reset();
  return refresh();
});
$("demo").onclick = handler(async () => {
  $("demo").disabled = true;
  await createDemo("demo").finally(() => ($("demo").disabled = false));
  await refresh();
});
form.by.onchange = () => (form.query.value = "");
form.using.onchange = handler(() => {
  shown = { name: shown.name, suggested: true };
  $("hits").hidden = true;
  write({ verdict: "" });
  return refresh();
});
window.onhashchange = handler(refresh);
keepRefreshing();
