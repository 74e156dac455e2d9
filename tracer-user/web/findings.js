// The table of findings, and what each opens to.
"use strict";
/* global DATA, make, size, verdictLabel, choice, curveChart, sparkline */
/* exported findingsView, findingDetail */

/** @param {Finding} finding */
function findingDetail(finding) {
  const frames = finding.stack.map((number) => {
    const [name, source, isUsers] = DATA.frames[number];
    const isUnnamed = name.startsWith(`${source}+0x`);
    return make("li", isUsers ? { class: "user" } : {}, `${isUsers ? "▶" : "\u00a0"} ${name}  ${isUnnamed ? "" : source}`);
  });
  const stack = make("ol", { class: "stack code", tabindex: "0", "aria-label": "Stack" }, ...frames, finding.whole ? "" : make("li", {}, "… the stack is cut short"));
  const others = finding.sites > 1 ? [`One of ${finding.sites} sites shown together, with: ${[...new Set(finding.others)].join("; ")}`] : [];
  const text = [finding.evidence, ...finding.notes, ...others].map((sentence) => make("p", {}, sentence));
  return make("div", { class: "grid" }, make("div", {}, ...text, make("h3", {}, "Stack (▶ marks your code)"), stack), curveChart(finding));
}

/** @param {Finding} finding */
function findingRow(finding) {
  const opener = make("button", { class: "code", "aria-expanded": "false" }, finding.name);
  const live = finding.inBytes ? size(finding.live) : String(finding.blocks);
  const numbers = [finding.rateText, live, finding.inBytes ? size(finding.peak) : ""].map((text) => make("td", { class: "number" }, text));
  const cells = [verdictLabel(finding.verdict), opener, finding.owner, finding.where].map((cell) => make("td", {}, cell));
  const row = make("tr", { class: "finding" }, ...cells, ...numbers, make("td", {}, sparkline(finding)));
  opener.onclick = () => {
    const wasOpen = opener.getAttribute("aria-expanded") === "true";
    opener.setAttribute("aria-expanded", String(!wasOpen));
    if (wasOpen) row.nextElementSibling?.remove();
    else row.after(make("tr", { class: "detail" }, make("td", { colspan: "8" }, findingDetail(finding))));
  };
  return row;
}

function findingsView() {
  const verdicts = ["leak", "undecided", "pool", "transient"];
  const search = make("input", { type: "search", placeholder: "Filter by function, file or rank", "aria-label": "Filter", size: "34" });
  const verdict = choice("Verdict", ["all verdicts", ...verdicts]);
  const [body, count] = [make("tbody"), make("span", { class: "faint", "aria-live": "polite" })];
  /** @type {Record<string, (finding: Finding) => number | string>} */
  const keys = {
    verdict: (each) => verdicts.indexOf(each.verdict), site: (each) => each.name, owner: (each) => each.owner, where: (each) => each.where,
    growth: (each) => -each.rate, live: (each) => -each.live, peak: (each) => -each.peak,
  };
  let [column, direction] = ["verdict", 1];
  const heads = Object.keys(keys).map((name, index) => {
    const button = make("button", {}, name);
    button.onclick = () => {
      [column, direction] = [name, column === name ? -direction : 1];
      refresh();
    };
    return make("th", { scope: "col", class: index > 3 ? "number" : "" }, button);
  });
  function refresh() {
    const wanted = search.value.toLowerCase();
    const mentions = (/** @type {Finding} */ each) => [each.name, each.owner, each.where, ...each.stack.map((number) => DATA.frames[number].slice(0, 2).join(" "))].some((text) => text.toLowerCase().includes(wanted));
    const shown = DATA.findings.filter((each) => (verdict.selectedIndex === 0 || each.verdict === verdict.value) && mentions(each));
    shown.sort((a, b) => direction * (Number(keys[column](a) > keys[column](b)) - Number(keys[column](a) < keys[column](b))));
    body.replaceChildren(...shown.map(findingRow));
    heads.forEach((head, index) => head.setAttribute("aria-sort", head.textContent !== column ? "none" : direction > 0 === index < 4 ? "ascending" : "descending"));
    count.textContent = `${shown.length} shown${DATA.findingsLeftOut ? `; ${DATA.findingsLeftOut} smaller ones are only in the JSON report` : ""}`;
  }
  search.oninput = verdict.onchange = refresh;
  refresh();
  return [make("div", { class: "row" }, search, verdict, count), make("table", {}, make("thead", {}, make("tr", {}, ...heads, make("th", { scope: "col" }, "curve"))), body)];
}
