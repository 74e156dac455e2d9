// Curves and the heat map.
"use strict";
/* global DATA, make, size, verdictLabel, colour, uPlot */
/* exported curveChart, memoryCharts, sparkline, heatMap */

/**
 * A chart that draws itself once it is on the page, and follows the width that it is given.
 * @param {string} title
 * @param {string} axis
 * @param {Line[]} data
 * @param {import("uplot").Series[]} lines
 * @param {(value: number, digits?: number) => string} show
 * @param {import("uplot").Band[]} bands
 */
function chart(title, axis, data, lines, show, bands = []) {
  const box = make("div", { role: "img", "aria-label": `${title} by ${axis}` }, make("h3", {}, title));
  const look = { stroke: colour("faint"), grid: { stroke: colour("rule"), width: 1 }, ticks: { show: false } };
  /** @type {import("uplot") | undefined} */
  let plot;
  new ResizeObserver(() => requestAnimationFrame(() => {
    const frame = { width: box.clientWidth, height: 200 };
    if (plot || !frame.width) return plot?.setSize(frame);
    plot = new uPlot({
      ...frame,
      bands,
      scales: { x: { time: false } },
      axes: [{ ...look, label: axis, labelSize: 16, size: 28 }, { ...look, size: 76, incrs: Array.from({ length: 60 }, (_, power) => 2 ** power), values: (_, ticks) => ticks.map((tick) => show(tick, 4)) }],
      series: [{ label: axis }, ...lines.map((line) => ({ ...line, points: { show: false }, value: (/** @type {unknown} */ _, /** @type {number | null} */ value) => (value === null ? "" : show(value)) }))],
    }, /** @type {import("uplot").AlignedData} */ (data), box);
  })).observe(box);
  return box;
}

/** @param {Finding} finding */
function curveChart({ curve, span, axis, verdict, inBytes }) {
  if (curve.length === 0) return make("p", { class: "faint" }, "This site has no curve worth drawing.");
  const x = curve.map((_, index) => span[0] + ((span[1] - span[0]) * index) / (curve.length - 1)).map((at) => (axis === "seconds" ? at : Math.round(at)));
  const line = { label: "live", stroke: colour(verdict), fill: `${colour(verdict)}22`, width: 2 };
  return chart(inBytes ? "Live bytes" : "Live count", axis, [x, curve], [line], inBytes ? size : String);
}

function memoryCharts() {
  const charts = DATA.charts;
  if (!charts) return [];
  const edge = { stroke: `${colour("pool")}55`, width: 1 };
  const lines = [
    { label: "master", stroke: colour("leak"), width: 2 },
    { label: "workers", stroke: colour("pool"), width: 2, dash: [6, 4] },
    { label: "most", ...edge },
    { label: "least", ...edge },
  ];
  const count = charts.heap[1].some((value) => value !== null) ? 4 : 1;
  /** @type {import("uplot").Band[]} */
  const bands = count === 4 ? [{ series: [3, 4], fill: `${colour("pool")}26` }] : [];
  const each = Object.entries({ "Live heap": charts.heap, RSS: charts.rss, PSS: charts.pss });
  return each.map(([title, data]) => chart(title, charts.axis, [charts.x, ...data.slice(0, count)], lines.slice(0, count), size, bands));
}

/** @param {Finding} finding */
function sparkline({ curve, verdict }) {
  const [svg, line] = ["svg", "polyline"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  const most = Math.max(...curve, 1);
  const points = curve.map((value, index) => `${(index * 80) / (curve.length - 1)},${19 - (value / most) * 17}`).join(" ");
  Object.entries({ points, fill: "none", stroke: "currentColor", "stroke-width": "1.5" }).forEach(([name, value]) => line.setAttribute(name, value));
  Object.entries({ width: "80", height: "20", class: verdict, "aria-hidden": "true" }).forEach(([name, value]) => svg.setAttribute(name, value));
  svg.append(line);
  return svg;
}

/** One row for each site and one cell for each rank. The pointer or the arrow keys read a cell out. */
function heatMap() {
  const { columns, rows } = DATA.heat;
  const readout = make("p", { "aria-live": "polite", id: "readout" }, "Point at a cell, or use the arrow keys on a row, to read it.");
  const body = rows.map(({ name, verdict, values, inBytes }) => {
    const [most, show] = [Math.max(...values), inBytes ? size : String];
    const canvas = make("canvas", { class: "heat", width: String(values.length), height: "1", tabindex: "0", role: "img", "aria-label": `${name}, by rank` });
    const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
    pen.fillStyle = colour(verdict);
    values.forEach((value, index) => {
      pen.globalAlpha = 0.06 + (0.94 * value) / (most || 1);
      pen.fillRect(index, 0, 1, 1);
    });
    let at = 0;
    const read = (/** @type {number} */ index) => {
      at = Math.max(0, Math.min(values.length - 1, index));
      readout.textContent = `${columns[at]}: ${show(values[at])} at ${name}`;
    };
    canvas.onmousemove = (event) => read(Math.floor((event.offsetX / canvas.clientWidth) * values.length));
    canvas.onkeydown = (event) => read(at + Number(event.key === "ArrowRight") - Number(event.key === "ArrowLeft"));
    const highest = values.every((value) => value === most) ? "on each" : `on ${columns[values.indexOf(most)]}`;
    return make("tr", {}, make("td", {}, verdictLabel(verdict)), make("td", { class: "code" }, name), make("td", { style: "width:42%" }, canvas), make("td", { class: "number" }, `${show(most)} ${highest}`));
  });
  const head = ["verdict", "site", `${columns[0] ?? ""} … ${columns.at(-1) ?? ""}`, "most"].map((name) => make("th", { scope: "col" }, name));
  return [readout, make("table", {}, make("tr", {}, ...head), ...body)];
}
