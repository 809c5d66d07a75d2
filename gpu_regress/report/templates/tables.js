// Adds searching, sorting and filters to the long tables, which read as they are without it.
// It gets users' text only from the page's cells, and writes it only as text.
"use strict";
const AT_FIRST = 1000; // rows shown until all are asked for
const MANY = 30; // with more rows than this, a table opens on its first slope
const SIGNIFICANCE = 0.05;
const collator = new Intl.Collator("en", { numeric: true });
const folded = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
const count = (n) => n.toLocaleString("en");

// A cell's number, an interval's lower end, or NaN.
const numberIn = (text) => parseFloat(text.replace(/^</, "").replaceAll(",", "").replace("inf", "Infinity"));

function add(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function enliven(box) {
  const body = box.querySelector("tbody");
  const headings = [...box.querySelectorAll("thead th")];
  const place = (name) => headings.findIndex((each) => each.dataset.column === name);
  const rows = [...body.rows].map((element) => {
    const name = element.querySelector("bdi").textContent;
    const part = element.querySelector("small")?.textContent ?? "";
    return { element, name, part, words: folded(`${name} ${part}`) };
  });
  const cell = (row, at) => (at ? row.element.cells[at].textContent : row.name);
  const controls = Object.assign(document.createElement("div"), { className: "controls" });
  box.before(controls);
  const search = add(controls, "input", { type: "search", placeholder: "Search", ariaLabel: "Search" });
  const filters = [];
  let sorted = rows;
  let most = AT_FIRST;

  // `choices` maps each text to a test of a row.
  function addFilter(name, everything, choices) {
    const select = add(controls, "select", { name, ariaLabel: name, onchange: show });
    const tests = [() => true, ...choices.values()];
    for (const text of [everything, ...choices.keys()]) add(select, "option", { textContent: text });
    filters.push((row) => tests[select.selectedIndex](row));
    return select;
  }

  const eachValue = (of) => new Map([...new Set(rows.map(of))].map((v) => [v, (row) => of(row) === v]));
  const parts = eachValue((row) => row.part);
  if (parts.size > 1) {
    const slope = [...parts.keys()].findIndex((part) => !part.endsWith("Intercept"));
    addFilter("term", "all terms", parts).selectedIndex = rows.length > MANY ? slope + 1 : 0;
  }

  const status = place("status");
  if (status > 0) {
    const choices = eachValue((row) => cell(row, status));
    if (choices.size > 2) choices.set("not ok", (row) => cell(row, status) !== "ok");
    addFilter("status", "any status", choices);
  }

  const findings = new Map();
  const estimate = place("estimate");
  const p = Math.max(place("p_adjusted"), place("p_value"));
  if (estimate > 0) {
    findings.set("estimate below 0", (row) => numberIn(cell(row, estimate)) < 0);
    findings.set("estimate above 0", (row) => numberIn(cell(row, estimate)) > 0);
  }
  if (p > 0) {
    const isSmall = (row) => numberIn(cell(row, p)) < SIGNIFICANCE;
    findings.set(`${headings[p].textContent} < ${SIGNIFICANCE}`, isSmall);
  }
  if (findings.size) addFilter("result", "any result", findings);

  const tally = add(controls, "output", { className: "note" });
  const more = add(controls, "button", { textContent: "Show all" });
  more.onclick = () => {
    most = Infinity;
    show();
  };
  search.oninput = show;

  function show() {
    const words = folded(search.value).split(/\s+/);
    const found = sorted.filter(
      (row) => words.every((word) => row.words.includes(word)) && filters.every((test) => test(row)),
    );
    body.replaceChildren(...found.slice(0, most).map((row) => row.element));
    more.hidden = found.length <= most;
    tally.value = `${count(found.length)} of ${count(rows.length)} rows`;
    if (!more.hidden) tally.value += `; the first ${count(most)} are shown`;
    box.scrollTop = 0;
  }

  function sortBy(at) {
    const sign = headings[at].ariaSort === "ascending" ? -1 : 1;
    for (const each of headings) each.removeAttribute("aria-sort");
    headings[at].setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const texts = rows.map((row) => cell(row, at));
    const isText = headings[at].classList.contains("text") && texts.some((text) => isNaN(text));
    const keyed = rows.map((row, i) => ({ row, key: isText ? texts[i] : numberIn(texts[i]) }));
    keyed.sort(({ key: a }, { key: b }) => {
      if (isText) return sign * collator.compare(a, b);
      return isNaN(a) - isNaN(b) || sign * ((a > b) - (a < b)); // a missing number is always last
    });
    sorted = keyed.map((each) => each.row);
    show();
  }

  headings.forEach((heading, at) => {
    const content = [...heading.childNodes];
    add(heading, "button", { title: "Sort" }).append(...content);
    heading.onclick = () => sortBy(at);
  });
  show();
}

document.querySelectorAll(".list").forEach(enliven);
