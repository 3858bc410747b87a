// Filters, links, and findings unpacked on demand (see packing.py). A finding is its number in the page's order.
// The address holds the view: "#findings?operator=var" or "#finding-ID".
"use strict";

const STEP = 20; // lines, or findings of a line, that show at first
const FEW_LINES = 3; // a link that matches no more than this opens them
const packed = JSON.parse(document.getElementById("packed").textContent);
const form = document.getElementById("filters");
const list = document.getElementById("groups");
const more = document.getElementById("more");
const lines = [...list.children].map((element) => ({ element, limit: STEP }));
const lineOf = new Map(lines.map((line) => [line.element, line]));
const blocks = [];
let index;
let lineLimit = STEP;
let linked = -1; // the finding that the address names, which shows whatever the limits

// Unpacking waits, so every change of the view takes its turn.
let turn = Promise.resolve();
function inTurn(action) {
  turn = turn.then(loadIndex).then(action).catch(reportError);
}

function unpack(text) {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let n = 0; n < bytes.length; n++) bytes[n] = binary.charCodeAt(n);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

async function loadIndex() {
  if (index) return;
  index = await unpack(packed.index);
  index.lowered = index.texts.map((text) => text.toLowerCase());
  let next = 0;
  lines.forEach((line, n) => (line.all = line.matches = Array.from({ length: index.sizes[n] }, () => next++)));
}

const field = (name, finding) => index.texts[index.columns[name][finding]];
const chosenFilters = () => [...new FormData(form)].filter(([, value]) => value.trim());

function testsFor(chosen) {
  const { search = "", ...fields } = Object.fromEntries(chosen);
  const columns = Object.values(index.columns);
  const byField = Object.entries(fields).map(([name, value]) => (finding) => {
    const own = field(name, finding);
    return own === value || (name === "target" && own.startsWith(`${value}:`));
  });
  const byWord = (search.toLowerCase().match(/\S+/g) ?? []).map((word) => {
    const holds = index.lowered.map((text) => text.includes(word));
    return (finding) => columns.some((column) => holds[column[finding]]);
  });
  return [...byField, ...byWord];
}

function arrange(parent, children) {
  // Moving an element takes the focus from it.
  const isSame = children.length === parent.children.length && children.every((each, n) => each === parent.children[n]);
  if (!isSame) parent.replaceChildren(...children);
}

async function elementOf(finding) {
  const present = document.getElementById(`finding-${field("id", finding)}`);
  if (present) return present;
  const number = Math.floor(finding / packed.blockSize);
  const holder = document.createElement("template");
  holder.innerHTML = (await (blocks[number] ??= unpack(packed.blocks[number])))[finding % packed.blockSize];
  return holder.content.firstElementChild;
}

async function fill(line) {
  const members = line.element.querySelector(".members");
  const shown = line.matches.filter((finding, n) => n < line.limit || finding === linked);
  const children = await Promise.all(shown.map(elementOf));
  if (!children.some((child) => child.open) && !line.element.dataset.seen) children[0].open = true;
  line.element.dataset.seen = true;
  if (shown.length < line.matches.length) {
    line.more ??= Object.assign(document.createElement("button"), { className: "more" });
    line.more.textContent = `Show more of the ${line.matches.length.toLocaleString("en")} findings`;
    line.more.onclick = () => inTurn(async () => {
      const first = line.limit;
      line.limit += 5 * STEP;
      await fill(line);
      members.children[first].firstElementChild.focus();
    });
    children.push(line.more);
  }
  arrange(members, children);
}

// A line speaks of its most harmful finding that matches.
function describe({ element, matches, all }) {
  const summary = element.firstElementChild;
  for (const slot of summary.querySelectorAll("[data-shows]")) slot.textContent = field(slot.dataset.shows, matches[0]);
  const harm = summary.querySelector(".harm");
  harm.style.setProperty("--harm", index.harms[matches[0]]);
  harm.ariaLabel = `harm ${index.harms[matches[0]]}`;
  summary.querySelector(".also").hidden = matches.length < all.length;
  summary.querySelector(".matching").textContent = matches.length < all.length ? `${matches.length} of ` : "";
}

function fold() {
  const all = [...list.children];
  all.forEach((element, n) => element.classList.toggle("folded", n >= lineLimit));
  more.hidden = all.length <= lineLimit;
  more.textContent = `Show more of the ${all.length.toLocaleString("en")} causes`;
}

async function applyFilters() {
  const chosen = chosenFilters();
  const tests = testsFor(chosen);
  for (const line of lines) line.matches = line.all.filter((finding) => tests.every((test) => test(finding)));
  const found = lines.filter((line) => line.matches.length);
  found.sort((a, b) => index.harms[b.matches[0]] - index.harms[a.matches[0]]);
  found.forEach(describe);
  arrange(list, found.map((line) => line.element));
  fold();
  await Promise.all(found.filter((line) => line.element.open).map(fill));
  const count = found.reduce((sum, line) => sum + line.matches.length, 0);
  document.getElementById("status").textContent = chosen.length
    ? `${count.toLocaleString("en")} ${count === 1 ? "finding matches" : "findings match"}.`
    : "";
  return found;
}

function setFilters(query) {
  const values = new URLSearchParams(query);
  for (const each of form.querySelectorAll("[name]")) {
    each.value = values.get(each.name) ?? "";
    if (each.selectedIndex === -1) each.value = ""; // a link from another run's report
  }
}

function filtersChanged() {
  history.replaceState(null, "", `#findings?${new URLSearchParams(chosenFilters())}`);
  lineLimit = STEP;
  inTurn(applyFilters);
}

async function showMatches(query) {
  setFilters(query);
  const found = await applyFilters();
  if (found.length <= FEW_LINES) for (const line of found) line.element.open = true;
  document.getElementById("findings").scrollIntoView();
  list.querySelector("summary")?.focus({ preventScroll: true });
}

async function showFinding(id) {
  linked = index.columns.id.indexOf(index.texts.indexOf(id));
  const line = lines.find((each) => each.all.includes(linked));
  if (!line) return;
  if (!line.matches.includes(linked)) setFilters("");
  line.element.dataset.seen = line.element.open = true;
  lineLimit = Math.max(lineLimit, (await applyFilters()).indexOf(line) + 1);
  fold();
  const element = await elementOf(linked);
  element.open = true;
  element.scrollIntoView();
  element.firstElementChild.focus({ preventScroll: true });
}

function followAddress() {
  const [, kind, rest] = location.hash.match(/^#(findings\?|finding-)(.*)/) ?? [];
  // Unlike decodeURIComponent, URLSearchParams never throws on a damaged link.
  if (kind === "finding-") inTurn(() => showFinding(new URLSearchParams(`id=${rest}`).get("id")));
  else if (kind) inTurn(() => showMatches(rest));
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select")) return;
  if (event.key === "/") {
    event.preventDefault();
    form.elements.search.focus();
  } else if (event.key === "j" || event.key === "k") {
    const stops = [...list.querySelectorAll(".group:not(.folded) > summary, .group[open]:not(.folded) .finding > summary")];
    const here = stops.indexOf(event.target.closest("details")?.firstElementChild);
    stops[here + (event.key === "j" ? 1 : -1)]?.focus();
  }
});
list.addEventListener("toggle", ({ target }) => {
  const line = lineOf.get(target);
  if (line) inTurn(() => target.open && target.isConnected && fill(line));
}, true);
form.addEventListener("submit", (event) => {
  event.preventDefault();
  inTurn(() => list.querySelector("summary")?.focus());
});
form.addEventListener("input", filtersChanged);
document.getElementById("clear").addEventListener("click", () => {
  setFilters("");
  filtersChanged();
});
more.addEventListener("click", () => {
  const first = lineLimit;
  lineLimit += 10 * STEP;
  fold();
  list.children[first].firstElementChild.focus();
});
window.addEventListener("hashchange", followAddress);

form.hidden = false;
fold();
followAddress();
inTurn(() => lines[0].element.open && fill(lines[0]));
