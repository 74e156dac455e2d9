// The first tab: how much the job grows, why, and the largest leaks in full.
"use strict";
/* global DATA, VERDICTS, make, size, counted, verdictLabel, link, findingDetail, memoryCharts */
/* exported overview */

const LEAKS_IN_FULL = 3;

/** @param {Cause} cause */
function causeRow({ name, share, percent, where, finding, advice }) {
  const label = finding ? link(name, { tab: "findings", open: finding, filter: "", verdict: "" }) : name;
  const bar = make("span", { class: "bar" }, make("span", { style: `width:${share * 100}%` }));
  return make("li", {}, make("b", {}, percent), bar, make("div", {}, label, make("span", { class: "faint" }, `, on ${where}`), advice ? make("p", {}, advice) : ""));
}

function growthCard() {
  const { whole, explained, causes, causeCount, once } = DATA.growth;
  const more = causeCount > causes.length ? make("p", { class: "faint" }, `And ${causeCount - causes.length} smaller causes.`) : "";
  const list = causes.length ? [make("p", {}, explained), make("ol", { class: "causes" }, ...causes.map(causeRow)), more] : [];
  const loop = make("p", { id: "loop", class: "faint" }, DATA.judgedOn ?? "");
  return make("section", { id: "growth", class: causes.length ? "card" : "tile" }, make("p", { class: "lead" }, whole ?? ""), ...list, make("p", {}, once ?? ""), loop);
}

/** @param {Finding} leak */
function leakCard(leak) {
  const heading = make("h3", {}, verdictLabel("leak"), ` ${leak.rateText ?? ""} on ${leak.where}, owner ${leak.owner}: `, make("span", { class: "code" }, leak.name));
  return make("div", { class: "card leak-card" }, heading, findingDetail(leak));
}

function overview() {
  const alerts = [...(DATA.complete ? [] : ["The recording is incomplete. The last tab says what it lacks."]), ...DATA.failures];
  const leaks = DATA.findings.rows.filter((finding) => finding.verdict === "leak").slice(0, LEAKS_IN_FULL);
  const unshown = DATA.findings.counts[0] - leaks.length;
  const more = unshown ? make("p", { id: "more-leaks" }, link(`${counted(unshown, "more leak")} in Findings`, { tab: "findings", verdict: "leak", filter: "" })) : "";
  /** @type {(label: Node | string, bytes: number, note: string) => HTMLElement} */
  const tile = (label, bytes, note) => make("div", { class: "tile total", "data-bytes": String(bytes) }, label, make("b", {}, size(bytes)), make("span", { class: "faint" }, note));
  const tiles = VERDICTS.map((verdict) => tile(verdictLabel(verdict), DATA.totals[verdict], verdict === "leak" ? "before shutdown freed any" : "live at the end"));
  return [
    ...alerts.map((text) => make("p", { class: "card" }, text)), DATA.growth.whole || DATA.judgedOn ? growthCard() : "", ...leaks.map(leakCard), more,
    make("h2", {}, "Memory over the run"), make("div", { class: "grid" }, ...memoryCharts()),
    make("h2", {}, DATA.processes > 1 ? `The heap, summed over all ${DATA.processes} processes` : "The heap"),
    make("div", { class: "row" }, ...tiles, DATA.totals.suppressed ? tile("suppressed", DATA.totals.suppressed, "of any verdict") : ""),
  ];
}
