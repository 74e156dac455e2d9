// The ranks side by side, and the memory of their hosts.
"use strict";
/* global DATA, make, size, table, verdictLabel, colour */
/* exported ranksView, memoryView */

/** So many labels fit above the heat map, on a narrow screen too. */
const RANK_LABELS = 8;

/** Each label lies over its own cell. */
function rankAxis() {
  const { columns } = DATA.heat;
  const every = Math.ceil(columns.length / RANK_LABELS);
  const label = (/** @type {string} */ name, /** @type {number} */ index) => {
    const place = `left:${(100 * index) / columns.length}%;width:${(100 * Math.min(every, columns.length - index)) / columns.length}%`;
    return make("span", { style: place, title: name }, name.replace(/^rank |^.*\(pid |\)$/g, ""));
  };
  const labels = columns.flatMap((name, index) => (index % every === 0 ? [label(name, index)] : []));
  const unit = columns[0]?.startsWith("rank ") ? "rank" : "pid";
  return make("div", { class: "heat-row heat-head" }, make("b", {}, `Each site's size, by ${unit}`), make("div", { class: "rank-axis" }, ...labels));
}

/** One row for each site and one cell for each rank. The pointer or the arrow keys read a cell out. */
function heatMap() {
  const { columns, rows } = DATA.heat;
  const readout = make("p", { "aria-live": "polite", id: "readout" }, "Point at a cell, or use the arrow keys on a row, to read it. In each row the strongest colour is the most.");
  const body = rows.map(({ name, verdict, values, inBytes }) => {
    const [most, show] = [values.reduce((a, b) => Math.max(a, b)), inBytes ? size : String];
    const canvas = make("canvas", { class: "heat", width: String(values.length), height: "1", tabindex: "0", role: "img", "aria-label": `${name}, by rank` });
    const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
    pen.fillStyle = colour(verdict);
    values.forEach((value, index) => {
      pen.globalAlpha = 0.06 + (0.94 * value) / most;
      pen.fillRect(index, 0, 1, 1);
    });
    let at = 0;
    const read = (/** @type {number} */ index) => {
      at = Math.max(0, Math.min(values.length - 1, index));
      readout.textContent = `${columns[at]}: ${show(values[at])} at ${name}`;
    };
    canvas.onmousemove = (event) => read(Math.floor((event.offsetX / canvas.clientWidth) * values.length));
    canvas.onkeydown = (event) => read(at + Number(event.key === "ArrowRight") - Number(event.key === "ArrowLeft"));
    const highest = values.length > 1 && values.every((value) => value === most) ? "on each" : `at most, on ${columns[values.indexOf(most)]}`;
    const label = make("div", {}, verdictLabel(verdict), " ", make("span", { class: "code" }, name), make("span", { class: "faint" }, ` ${show(most)} ${highest}`));
    return make("div", { class: "heat-row" }, label, canvas);
  });
  return [readout, make("div", {}, rankAxis(), ...body)];
}

function ranksView() {
  const rows = DATA.groups.map((group) => [group.name, group.role, size(group.heap), size(group.rss), group.growth ?? "none", String(group.leaks)]);
  const head = ["ranks that behave alike", "role", "live heap at the end", "peak RSS", "resident growth", "leaks"];
  const note = "Each figure is for one rank of the group: the median one, and for the peak the highest. By the end, shutdown may have freed a leak. Below, it has its size when the loop ended.";
  return [table(head, rows), make("p", { class: "faint" }, note), make("h2", {}, "Sites by rank"), ...heatMap()];
}

function memoryView() {
  const { hosts, explanation, summed_rss: rss, summed_pss: pss } = DATA.memory;
  const rows = hosts.map(({ host, processes, summed_rss, summed_pss, memory, cgroup }) => [
    host, String(processes), size(summed_rss), size(summed_pss), size(memory),
    cgroup ? `${size(cgroup.usage)}, limit ${cgroup.limit ? size(cgroup.limit) : "none"}, ${cgroup.oom_kills} OOM kills` : "unknown",
  ]);
  const parts = DATA.groups.flatMap((group) => (group.parts ? [[group.example, ...group.parts.map((bytes) => size(bytes))]] : []));
  const shared = (hosts[0]?.shared ?? []).map((mapping) => [make("span", { class: "code" }, mapping.name), size(mapping.rss), size(mapping.pss)]);
  return [
    make("h2", {}, `Summed RSS ${size(rss)}, summed PSS ${size(pss)}`),
    make("p", {}, "These are sums over all processes of a host, launchers too, at the reading when that was highest. A rank's own peak can fall between readings."),
    make("p", {}, explanation), table(["host", "processes", "summed RSS", "summed PSS", "memory", "cgroup"], rows),
    make("h2", {}, "What one rank of each group had resident, at its highest detailed reading"),
    table(["rank", "live heap", "held by the allocator", "other anonymous", "shared memory", "files", "stacks"], parts),
    make("h2", {}, `Mappings that make the difference on ${hosts[0]?.host ?? "the host"}`), table(["mapping", "summed RSS", "summed PSS"], shared),
  ];
}
