// Everything from the server goes into the page through `append`, which takes strings as text.
"use strict";

const REFRESH_MS = 2000;
const STALE_SECONDS = 120;
const SERVICES_SHOWN = 50;
const HEAVIEST_SHOWN = 10;
const ASKED = ["name", "type", "client", "at"];
const CODES = [["NOERROR", "good"], ["NXDOMAIN", "warn"], ["Errors", "bad"]];

const byId = (id) => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const el = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const shape = (tag, attributes, ...children) => fill(document.createElementNS(byId("plot").namespaceURI, tag), attributes, children);
const toned = (tone, text) => el("span", { class: tone }, text);
const note = (text) => el("p", { class: "dim" }, text);
const failure = (error) => el("p", { class: "bad" }, error.message);
const link = (name) => el("a", { href: `#${new URLSearchParams({ name })}` }, name);
const joined = (items) => items.flatMap((item, at) => (at ? [", ", item] : [item]));
const few = (items, most) => items.slice(0, most).join(", ") + (items.length > most ? ` and ${items.length - most} more` : "");

// Leaves what has not changed alone, so that selecting text survives a refresh.
function show(id, ...children) {
  const next = fill(byId(id).cloneNode(false), {}, children);
  if (!next.isEqualNode(byId(id))) byId(id).replaceChildren(...next.childNodes);
}

function table(headings, rows, empty) {
  if (!rows.length) return note(empty);
  const row = (tag, cells) => el("tr", {}, ...cells.map((cell) => el(tag, {}, cell ?? "–")));
  return el("table", {}, row("th", headings), ...rows.map((cells) => row("td", cells)));
}

// The address is spelled out, as fetch refuses one that has the page's credentials in it.
async function get(path, parameters = {}) {
  const base = location.origin + location.pathname;
  const reply = await fetch(new URL(`v1/${path}?${new URLSearchParams(parameters)}`, base), { signal: AbortSignal.timeout(10000) });
  const body = await reply.json();
  if (!reply.ok) throw new Error(body.error);
  return body;
}

function age(seconds) {
  if (seconds === null) return toned("bad", "never synced");
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return toned(seconds > STALE_SECONDS ? "bad" : "", `${Math.round(seconds / size)} ${unit}`);
}

// Only the node that reads the sources knows their errors, and only the leader knows the lag.
function showStatus(own, reader) {
  document.title = `${own.node} · bcsdns`;
  show("summary", toned("", `${own.node} is ${own.role === "leader" ? "the" : own.role === "detached" ? "" : "a"} ${own.role}`),
    own.ready ? toned("good", "ready") : toned("bad", "not ready"),
    ...(own.statefulSet ? [toned({ Running: "good", Degraded: "bad", Failed: "bad" }[own.statefulSet.phase] ?? "warn", own.statefulSet.phase)] : []),
    toned("dim", `cluster ${own.clusters[0].id}`),
    toned("dim", `term ${own.term}, entry ${own.applied}`), toned("dim", `version ${own.version}`));
  const alerts = [own.leader ? null : "There is no leader with a quorum.", own.error, own.joinError, own.reloadError,
    own.statefulSet?.phase === "Running" ? null : own.statefulSet?.reason];
  show("alerts", ...alerts.filter(Boolean).map((text) => el("p", {}, text)));

  show("members", table(["Node", "Role", "Address", "Lag"], reader.members.map((each) => [
    each.node,
    each.node === reader.leader ? "leader" : each.voter ? "voter" : "learner",
    each.address,
    each.error ? toned("bad", each.error) : each.lag,
  ]), "This node has not joined."));
  const upstreams = own.upstreams.map((each) => [each.address, each.domain, toned(each.state === "up" ? "good" : "bad", each.state)]);
  show("upstreams", table(["Upstream", "For", "State"], upstreams, ""));
  show("sources", table(["Source", "State", "Objects", "Age"], own.sources.map((each) => {
    const { state, error } = reader.sources.find((other) => other.name === each.name) ?? each;
    const tone = { synced: "good", failing: "bad", absent: "dim" }[state] ?? "warn";
    return [each.name, toned(tone, error ?? state), each.objects.toLocaleString("en"), age(each.ageSeconds)];
  }), "There is no source."));
  byId("many").hidden = own.clusters.length < 2;
  show("clusters", table(["Cluster", "State", "From", "Objects", "Last heartbeat", "Reason"], own.clusters.map((each) => [
    each.id,
    toned({ normal: "good", processing: "warn" }[each.state] ?? "bad", each.state),
    each.origin ?? "local",
    each.objects?.toLocaleString("en"),
    each.lastHeartbeat ? el("span", {}, age(each.heartbeatAgeSeconds), " ago") : null,
    each.reason,
  ]), ""));
  const rejected = [reader, ...reader.clusters].flatMap((each) => each.sources ?? []).flatMap((source) => source.rejected.map((each) => [source.name, each.object, each.cause]));
  show("rejected", table(["Source", "Object", "Cause"], rejected, "None."));
}

function showRates({ samples, capacity, intervalSeconds }) {
  const [left, right, top, bottom] = [48, 556, 10, 158];
  const peak = Math.max(1, ...samples.flat());
  const power = 10 ** Math.floor(Math.log10(peak));
  const most = [1, 2, 4, 6, 8, 10].map((step) => step * power).find((each) => each >= peak);
  const x = (at) => right - ((samples.length - 1 - at) * (right - left)) / (capacity - 1);
  const y = (rate) => bottom - (rate / most) * (bottom - top);
  const grid = [0, most / 2, most].flatMap((rate) => [
    shape("line", { x1: left, x2: right, y1: y(rate), y2: y(rate) }),
    shape("text", { x: left - 6, y: y(rate) + 4, "text-anchor": "end" }, rate.toLocaleString("en", { notation: "compact" })),
  ]);
  const lines = CODES.map(([, tone], code) =>
    shape("polyline", { class: tone, points: samples.map((sample, at) => `${x(at)},${y(sample[code])}`).join(" ") }));
  show("plot", ...grid, ...lines.reverse(),
    shape("text", { x: left, y: 176 }, `${(capacity * intervalSeconds) / 60} min ago`),
    shape("text", { x: right, y: 176, "text-anchor": "end" }, "now"));
  show("legend", ...CODES.map(([name, tone], code) => toned(tone, `━ ${name} ${samples.at(-1)?.[code].toLocaleString("en") ?? "–"}`)));
}

async function showTop() {
  const percent = (share) => `${Math.round(100 * share)}%`;
  const headings = ["Client", "Pod", "Owner", "A second", "Share", "Denied", "Failed", "Search misses"];
  const row = (each) => [
    each.client,
    each.pod ? `${each.namespace}/${each.pod}` : each.node && `node ${each.node}`,
    each.owner,
    each.rate.toLocaleString("en", { maximumFractionDigits: each.rate < 1 ? 2 : 1 }),
    percent(each.share),
    percent(each.denialShare),
    toned(each.failureShare >= 0.005 ? "bad" : "", percent(each.failureShare)),
    percent(each.searchMissShare),
  ];
  const top = await get("top", { limit: HEAVIEST_SHOWN, group: byId("group").checked });
  const left = top.unanswered.map((each) => toned("bad", ` ${each.node} is left out: ${each.error}.`));
  show("window", `The last ${top.seconds} s on ${few(top.nodes, 3)}.`, top.watchesPods ? "" : " Clients are named only with --watch-pods.", ...left);
  show("top-clients", table(headings, top.clients.map(row), "There was no query."));
  show("top-names", table(["Name", "Mostly from", ...headings.slice(1)], top.names.map((each) => [link(each.name), ...row(each)]), ""));
}

async function showServices() {
  const search = byId("search").value;
  const row = (each) => [
    each.domain ? link(each.domain) : each.name,
    each.kind,
    few([...each.addresses, ...each.aliases, ...(each.externalName ? [each.externalName] : [])], 2) || null,
    el("span", {}, few(each.endpoints.map((endpoint) => endpoint.address), 2) || "none",
      toned("warn", each.leftOut.length ? ` (${each.leftOut.length} left out)` : "")),
    toned("dim", few(Object.entries(each.labels).map((pair) => pair.join("=")), 3)),
  ];
  const content = await get("services", { search, cluster: "*", limit: SERVICES_SHOWN }).then((page) => [
    table(["Name", "Kind", "Points at", "Endpoints", "Labels"], page.items.map(row), "No service matches."),
    note(page.continue ? `These are the first ${page.items.length}.` : ""),
  ], (error) => [failure(error)]);
  if (search === byId("search").value) show("services", ...content);
}

function describeStep(step) {
  const line = (title, tone, items) => (items.length ? [el("p", {}, toned(tone, `${title}: `), ...joined(items))] : []);
  const object = (each) => `${each.source} ${each.id}${each.displacedBy ? ` (ignored for ${each.displacedBy})` : ""}`;
  return el("div", { class: "step" }, el("p", {}, el("code", {}, step.name), " ", step.reason),
    ...line("Objects", "dim", step.objects.map(object)),
    ...line("Left out", "warn", step.leftOut.map((each) => `${[each.name, each.address].filter(Boolean).join(" ")} (${each.reason})`)),
    ...line("Rejected", "bad", step.rejected.map((each) => `${each.object}: ${each.cause}`)),
    ...line("Upstreams", "dim", step.upstreams.map((each) => `${each.address} (${each.state})`)),
    ...line("Nearest", "dim", step.nearest.map(link)));
}

// The question is in the address, so that an explanation can be linked to.
async function showExplanation() {
  const { hash } = location;
  const asked = new URLSearchParams(hash.slice(1));
  const question = Object.fromEntries(ASKED.map((id) => [id, asked.get(id) ?? ""]));
  for (const id of ASKED) byId(id).value = question[id];
  if (!question.name) return show("explanation");
  byId("ask").scrollIntoView({ block: "nearest" });
  const content = await get("explain", question).then((it) => [
    el("p", {}, el("b", { class: CODES.find(([code]) => code === it.rcode)?.[1] ?? "bad" }, it.dropped ? "No reply" : it.rcode), " for ", el("code", {}, `${it.name} ${it.type}`),
      toned("dim", it.cache ? ` (cache: ${it.cache})` : ""), it.at ? ` at ${it.at}` : ""),
    ...(it.gone ? [el("p", {}, toned("warn", `Gone since ${it.gone.at}: `), ...joined(it.gone.objects.map((each) => `${each.source} ${each.id} (${each.change})`)))] : []),
    el("pre", {}, it.answers.join("\n")),
    ...it.steps.map(describeStep),
    el("p", { class: "dim" }, it.sources.length ? "Age of the data: " : "", ...joined(it.sources.map((each) => el("span", {}, `${each.name} `, age(each.ageSeconds))))),
  ], (error) => [failure(error)]);
  if (hash === location.hash) show("explanation", ...content);
}

async function refresh() {
  try {
    if (!document.hidden) {
      const [own, reader, rates] = await Promise.all([get("status"), get("status/leader"), get("rates"), showServices(), showTop()]);
      showStatus(own, reader);
      showRates(rates);
    }
  } catch (error) {
    show("alerts", el("p", {}, `The server does not answer, so this page is out of date: ${error.message}`));
  }
  setTimeout(refresh, REFRESH_MS);
}

byId("ask").addEventListener("submit", (event) => {
  event.preventDefault();
  const hash = `#${new URLSearchParams(ASKED.map((id) => [id, byId(id).value.trim()]).filter(([, value]) => value))}`;
  if (hash === location.hash) showExplanation();
  else location.hash = hash;
});
byId("search").addEventListener("input", showServices);
addEventListener("hashchange", showExplanation);
showExplanation();
refresh();
