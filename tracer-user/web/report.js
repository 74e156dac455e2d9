// The page: its tabs and its theme, drawn from what the address says.
"use strict";
/* global DATA, byId, make, recall, remember, overview, findingsView, ranksView, memoryView, flameView */

function recordingView() {
  const whole = DATA.leftOut ? "No event was lost and no file ends early, but this page does not show the whole job." : "The recording is complete: no event was lost, no rank is missing and no file ends early.";
  const state = `${DATA.complete ? whole : "The recording is incomplete."} ${DATA.leftOut ?? ""}`;
  return [make("p", {}, state), make("ul", {}, ...DATA.warnings.map((warning) => make("li", {}, warning)))];
}

/** The first is shown if the address names none. */
const TABS = [
  { id: "", name: "Overview", view: overview },
  { id: "findings", name: "Findings", view: findingsView },
  { id: "ranks", name: "Ranks", view: ranksView },
  { id: "flamegraph", name: "Flamegraph", view: flameView },
  { id: "memory", name: "Node memory", view: memoryView },
  { id: "warnings", name: `Warnings (${DATA.warnings.length})`, view: recordingView },
];

const currentTab = () => Math.max(0, TABS.findIndex(({ id }) => id === recall("tab")));

function show() {
  const isDark = recall("theme") ? recall("theme") === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  document.documentElement.dataset.theme = isDark ? "dark" : "light";
  [...byId("tabs").children].forEach((tab, index) => {
    tab.setAttribute("aria-selected", String(index === currentTab()));
    tab.setAttribute("tabindex", index === currentTab() ? "0" : "-1");
  });
  byId("view").replaceChildren(...TABS[currentTab()].view());
}

/** The same, for someone who has just come to this place. */
function arrive() {
  show();
  document.getElementById(`finding-${recall("open").split(".").at(-1)}`)?.scrollIntoView({ block: "nearest" });
}

/** @param {Record<string, string>} changes */
function go(changes) {
  remember(changes);
  show();
}

byId("headline").textContent = DATA.headline;
byId("subject").textContent = DATA.subject;
for (const { id, name } of TABS) {
  const tab = make("button", { role: "tab", "aria-controls": "view" }, name);
  tab.onclick = () => go({ tab: id });
  byId("tabs").append(tab);
}
byId("tabs").onkeydown = (event) => {
  const step = Number(event.key === "ArrowRight") - Number(event.key === "ArrowLeft");
  // With Alt the arrows are the browser's Back and Forward.
  if (step === 0 || event.altKey) return;
  go({ tab: TABS[(currentTab() + step + TABS.length) % TABS.length].id });
  /** @type {HTMLElement} */ (byId("tabs").children[currentTab()]).focus();
};
byId("theme").onclick = () => go({ theme: document.documentElement.dataset.theme === "dark" ? "light" : "dark" });
addEventListener("popstate", arrive);
arrive();
