// The page: its views, its tabs and its theme.
"use strict";
/* global DATA, byId, make, size, verdictLabel, table, memoryCharts, heatMap, findingsView, findingDetail, flameView */

function overview() {
  const verdicts = /** @type {Verdict[]} */ (["leak", "undecided", "pool", "transient"]);
  const tiles = verdicts.map((verdict) => make("div", { class: "tile" }, verdictLabel(verdict), make("b", {}, size(DATA.totals[verdict])), make("span", { class: "faint" }, "live at the end")));
  const leaks = DATA.findings.filter((finding) => finding.verdict === "leak").slice(0, 3);
  const cards = leaks.map((leak) => make("div", { class: "card" }, make("h3", {}, verdictLabel("leak"), ` ${leak.rateText} on ${leak.where}, owner ${leak.owner}: `, make("span", { class: "code" }, leak.name)), findingDetail(leak)));
  const alerts = [...(DATA.complete ? [] : ["The recording is incomplete. The last tab says what it lacks."]), ...DATA.alerts];
  const charts = make("div", { class: "grid" }, ...memoryCharts());
  return [...alerts.map((text) => make("p", { class: "card" }, text)), ...cards, make("div", { class: "row" }, ...tiles), make("h2", {}, "Memory over the run"), charts];
}

function ranksView() {
  const rows = DATA.groups.map((group) => [group.name, group.role, size(group.heap), size(group.rss), String(group.leaks)]);
  return [table(["ranks that behave alike", "role", "live heap", "peak RSS", "leaks"], rows), make("h2", {}, "Sites by rank"), ...heatMap()];
}

function memoryView() {
  const { hosts, explanation, summed_rss: rss, summed_pss: pss } = DATA.memory;
  const rows = hosts.map(({ host, processes, summed_rss, summed_pss, memory, cgroup }) => [
    host, String(processes), size(summed_rss), size(summed_pss), size(memory),
    cgroup ? `${size(cgroup.usage)}, limit ${cgroup.limit ? size(cgroup.limit) : "none"}, ${cgroup.oom_kills} OOM kills` : "unknown",
  ]);
  const parts = DATA.groups.flatMap((group) => (group.parts ? [[group.name, ...group.parts.map((bytes) => size(bytes))]] : []));
  const shared = (hosts[0]?.shared ?? []).map((mapping) => [make("span", { class: "code" }, mapping.name), size(mapping.rss), size(mapping.pss)]);
  return [
    make("h2", {}, `Summed RSS ${size(rss)}, summed PSS ${size(pss)}`), make("p", {}, explanation),
    table(["host", "processes", "summed RSS", "summed PSS", "memory", "cgroup"], rows),
    make("h2", {}, "What one rank of each group has resident"),
    table(["ranks", "live heap", "held by the allocator", "other anonymous", "shared memory", "files", "stacks"], parts),
    make("h2", {}, `Mappings that make the difference on ${hosts[0]?.host ?? "the host"}`), table(["mapping", "summed RSS", "summed PSS"], shared),
  ];
}

function recordingView() {
  const state = DATA.complete ? "The recording is complete: no event was lost, no rank is missing and no file ends early." : "The recording is incomplete.";
  return [make("p", {}, state), make("ul", {}, ...DATA.warnings.map((warning) => make("li", {}, warning)))];
}

const VIEWS = Object.entries({ Overview: overview, Findings: findingsView, Ranks: ranksView, Flamegraph: flameView, "Node memory": memoryView, [`Warnings (${DATA.warnings.length})`]: recordingView });
let currentView = 0;

/** @param {number} index */
function showView(index) {
  currentView = (index + VIEWS.length) % VIEWS.length;
  [...byId("tabs").children].forEach((tab, place) => {
    tab.setAttribute("aria-selected", String(place === currentView));
    tab.setAttribute("tabindex", place === currentView ? "0" : "-1");
  });
  byId("view").replaceChildren(...VIEWS[currentView][1]());
}

/** @param {boolean} isDark */
function setTheme(isDark) {
  document.documentElement.dataset.theme = isDark ? "dark" : "light";
  showView(currentView);
}

byId("headline").textContent = DATA.headline;
byId("subject").textContent = DATA.subject;
VIEWS.forEach(([name], index) => {
  const tab = make("button", { role: "tab", "aria-controls": "view" }, name);
  tab.onclick = () => showView(index);
  byId("tabs").append(tab);
});
byId("tabs").onkeydown = (event) => {
  const step = Number(event.key === "ArrowRight") - Number(event.key === "ArrowLeft");
  if (step === 0) return;
  showView(currentView + step);
  /** @type {HTMLElement} */ (byId("tabs").children[currentView]).focus();
};
byId("theme").onclick = () => setTheme(document.documentElement.dataset.theme !== "dark");
setTheme(matchMedia("(prefers-color-scheme: dark)").matches);
