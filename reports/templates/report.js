// The page is complete without this script, which adds filters and deep links.
// The address holds the view: "#findings?operator=var" or "#finding-ID".
"use strict";

const FIRST_LINES = 20;
const FEW_FINDINGS = 40; // a link that matches no more than this opens their lines
const form = document.getElementById("filters");
const more = document.getElementById("more");
const groups = [...document.querySelectorAll(".group")].map((element) => ({
  element,
  findings: [...element.querySelectorAll(".finding")],
}));
const searchTexts = new Map();
let showAll = false;

function searchText(finding) {
  if (!searchTexts.has(finding)) {
    const parts = [...finding.querySelectorAll("summary, dd")].map((part) => part.textContent);
    searchTexts.set(finding, [finding.dataset.cause, ...parts].join(" ").toLowerCase());
  }
  return searchTexts.get(finding);
}

function chosenFilters() {
  return [...new FormData(form)].filter(([, value]) => value.trim());
}

function applyFilters() {
  const chosen = chosenFilters();
  const { search = "", ...fields } = Object.fromEntries(chosen);
  const words = search.toLowerCase().split(/\s+/).filter(Boolean);
  const wanted = Object.entries(fields);
  let lines = 0;
  let matches = 0;
  for (const { element, findings } of groups) {
    let count = 0;
    for (const finding of findings) {
      const match =
        wanted.every(([name, value]) => finding.dataset[name] === value) &&
        words.every((word) => searchText(finding).includes(word));
      finding.toggleAttribute("hidden", !match);
      count += match;
    }
    matches += count;
    lines += count > 0;
    element.hidden = count === 0;
    element.classList.toggle("folded", !showAll && lines > FIRST_LINES);
    element.querySelector(".matching").textContent = count < findings.length ? `${count} of ` : "";
  }
  more.hidden = showAll || lines <= FIRST_LINES;
  more.textContent = `Show all ${lines} causes`;
  document.getElementById("status").textContent = chosen.length
    ? `${matches.toLocaleString("en")} ${matches === 1 ? "finding matches" : "findings match"}.`
    : "";
  return matches;
}

function setFilters(query) {
  const values = new URLSearchParams(query);
  for (const field of form.querySelectorAll("[name]")) {
    field.value = values.get(field.name) ?? "";
    if (field.selectedIndex === -1) field.value = ""; // a link from another run's report
  }
  return applyFilters();
}

function rememberFilters() {
  history.replaceState(null, "", `#findings?${new URLSearchParams(chosenFilters())}`);
}

function unfold() {
  showAll = true;
  applyFilters();
}

function followAddress() {
  if (location.hash.startsWith("#findings?")) {
    if (setFilters(location.hash.slice("#findings?".length)) <= FEW_FINDINGS) {
      for (const { element } of groups) element.open = !element.hidden;
    }
    document.getElementById("findings").scrollIntoView();
    document.querySelector(".group:not([hidden]) > summary")?.focus({ preventScroll: true });
    return;
  }
  // Unlike decodeURIComponent, this never throws on a damaged link.
  const finding = document.getElementById(new URLSearchParams(`id=${location.hash.slice(1)}`).get("id"));
  if (!finding?.matches(".finding")) return;
  const group = finding.closest(".group");
  if (finding.hidden) setFilters("");
  if (group.matches(".folded")) unfold();
  group.open = finding.open = true;
  finding.scrollIntoView();
  finding.querySelector("summary").focus({ preventScroll: true });
}

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.ctrlKey && !event.metaKey && !event.target.matches("input, select")) {
    event.preventDefault();
    form.elements.search.focus();
  }
});

form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("input", () => {
  applyFilters();
  rememberFilters();
});
document.getElementById("clear").addEventListener("click", () => {
  setFilters("");
  rememberFilters();
});
more.addEventListener("click", () => {
  const next = document.querySelector(".folded:not([hidden]) > summary");
  unfold();
  next.focus();
});
window.addEventListener("hashchange", followAddress);

form.hidden = false;
applyFilters();
followAddress();
