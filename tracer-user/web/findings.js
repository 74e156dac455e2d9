// The table of findings, and what each opens to.
"use strict";
/* global DATA, VERDICTS, make, size, counted, verdictLabel, choice, curveChart, sparkline, recall, remember */
/* exported findingsView, findingDetail */

/** @param {Finding} finding */
function stackList({ stack, inside, whole }) {
  const frames = stack.map((number) => {
    const [name, source, isUsers] = DATA.findings.frames[number];
    const isUnnamed = name.startsWith(`${source}+0x`);
    return make("li", isUsers ? { class: "user" } : {}, `${isUsers ? "▶" : "\u00a0"} ${name}  ${isUnnamed ? "" : source}`);
  });
  const inner = make("li", {}, make("details", {}, make("summary", {}, `${counted(inside, "frame")} inside the library`), make("ol", {}, ...frames.splice(0, inside))));
  return make("ol", { class: "stack code", tabindex: "0", "aria-label": "Stack" }, inside ? inner : "", ...frames, whole ? "" : make("li", {}, "… the stack is cut short"));
}

/** @param {Finding} finding */
function findingDetail(finding) {
  const { size: amount, paragraphs, path, parts, partCount } = finding;
  const text = [`${amount}.`, ...paragraphs].map((paragraph) => make("p", {}, paragraph));
  const way = path.length ? [make("h3", {}, "Who holds it"), make("ol", { class: "path" }, ...path.map((step) => make("li", {}, step)))] : [];
  const rows = parts.map(([rate, name]) => make("li", {}, `${rate}: `, make("span", { class: "code" }, name)));
  const more = partCount > parts.length ? make("li", {}, `and ${partCount - parts.length} more`) : "";
  const pieces = parts.length ? [make("h3", {}, "Its parts, which have one cause"), make("ul", {}, ...rows, more)] : [];
  return make("div", { class: "grid" }, make("div", {}, ...text, make("h3", {}, "Stack (▶ marks your code)"), stackList(finding)), make("div", {}, curveChart(finding), ...way, ...pieces));
}

const openRows = () => recall("open").split(".").filter((id) => id !== "");

/** @type {Column[]} */
const COLUMNS = [
  { name: "verdict", note: "", key: (each) => VERDICTS.indexOf(each.verdict) },
  { name: "site", note: "", key: (each) => each.name },
  { name: "owner", note: "", key: (each) => each.owner },
  { name: "where", note: "", key: (each) => each.where },
  { name: "growth", note: "on one rank", key: (each) => -each.rate, isNumber: true },
  { name: "size", note: "summed over ranks", key: (each) => -(each.inBytes ? each.kept : 0), isNumber: true },
  { name: "peak", note: "Σ is a sum of peaks", key: (each) => -each.peak, isNumber: true },
];

/**
 * The finding's row and, if that is open, the one below it.
 * @param {Finding} finding
 */
function findingRows(finding) {
  const isOpen = openRows().includes(finding.id);
  const opener = make("button", { class: "code", "aria-expanded": String(isOpen) }, finding.name);
  const peak = finding.inBytes ? `${finding.isPeakSummed ? "Σ " : ""}${size(finding.peak)}` : "";
  const contents = [verdictLabel(finding.verdict), opener, finding.owner, finding.where, finding.rateText ?? "", finding.keptText, peak];
  const cells = COLUMNS.map(({ name, isNumber }, index) => make("td", { class: `${name} ${isNumber ? "number" : ""}`, "data-label": index > 1 ? name : "" }, contents[index]));
  const row = make("tr", { class: "finding", id: `finding-${finding.id}` }, ...cells, make("td", {}, sparkline(finding)));
  const detail = () => make("tr", { class: "detail" }, make("td", { colspan: "8" }, findingDetail(finding)));
  opener.onclick = () => {
    const wasOpen = opener.getAttribute("aria-expanded") === "true";
    opener.setAttribute("aria-expanded", String(!wasOpen));
    remember({ open: [...openRows().filter((id) => id !== finding.id), ...(wasOpen ? [] : [finding.id])].join(".") });
    if (wasOpen) row.nextElementSibling?.remove();
    else row.after(detail());
  };
  return isOpen ? [row, detail()] : [row];
}

/**
 * Whether a finding is on the rank that `filter` names, if any, and mentions the rest of it.
 * @param {Finding} finding
 * @param {string} filter
 */
function isWanted(finding, filter) {
  const named = /\branks?\s*(\d+)(?:-(\d+))?/.exec(filter);
  const [from, to] = [Number(named?.[1]), Number(named?.[2] ?? named?.[1])];
  if (named && !finding.ranks.some(([first, last]) => first <= to && from <= last)) return false;
  const words = filter.replace(named?.[0] ?? "", "").trim();
  const frames = finding.stack.map((number) => DATA.findings.frames[number].slice(0, 2).join(" "));
  const roles = [finding.onMaster ? "master" : "", finding.onWorkers ? "workers" : ""];
  return [finding.name, finding.owner, finding.where, ...roles, ...frames, ...finding.parts.flat()].some((text) => text.toLowerCase().includes(words));
}

function findingsView() {
  const { rows, counts } = DATA.findings;
  const search = make("input", { type: "search", placeholder: "Filter by function, file or rank", "aria-label": "Filter", size: "30", value: recall("filter") });
  const verdict = choice("Verdict", ["all verdicts", ...VERDICTS], recall("verdict"));
  const [body, count] = [make("tbody"), make("span", { id: "finding-count", class: "faint", "aria-live": "polite" })];
  const sorting = () => ({ column: COLUMNS.find(({ name }) => name === recall("sort")) ?? COLUMNS[0], isReversed: recall("reversed") !== "" });
  const heads = COLUMNS.map((column) => {
    const button = make("button", {}, column.name);
    button.onclick = () => {
      remember({ sort: column.name, reversed: sorting().column === column && !sorting().isReversed ? "1" : "" });
      refresh();
    };
    return make("th", { scope: "col", class: column.isNumber ? "number" : "" }, button, make("small", {}, column.note));
  });
  const isChosen = (/** @type {Verdict} */ name) => verdict.selectedIndex === 0 || name === verdict.value;
  function refresh() {
    const { column, isReversed } = sorting();
    const shown = rows.filter((each) => isChosen(each.verdict) && isWanted(each, search.value.toLowerCase()));
    shown.sort((a, b) => (isReversed ? -1 : 1) * (Number(column.key(a) > column.key(b)) - Number(column.key(a) < column.key(b))));
    body.replaceChildren(...shown.flatMap(findingRows));
    const order = isReversed === Boolean(column.isNumber) ? "ascending" : "descending";
    heads.forEach((head, index) => head.setAttribute("aria-sort", COLUMNS[index] === column ? order : "none"));
    const leftOut = VERDICTS.reduce((sum, name, index) => sum + (isChosen(name) ? counts[index] : 0), 0) - rows.filter((each) => isChosen(each.verdict)).length;
    count.textContent = `${shown.length} shown${leftOut ? `; ${leftOut.toLocaleString("en")} smaller ones are only in the JSON report` : ""}`;
  }
  search.oninput = () => {
    remember({ filter: search.value }, "filter");
    refresh();
  };
  verdict.onchange = () => {
    remember({ verdict: verdict.selectedIndex ? verdict.value : "" });
    refresh();
  };
  refresh();
  const head = make("thead", {}, make("tr", {}, ...heads, make("th", { scope: "col", class: "curve" }, "curve")));
  return [make("div", { class: "row" }, search, verdict, count), make("table", { class: "findings" }, head, body)];
}
