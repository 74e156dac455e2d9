// Curves.
"use strict";
/* global DATA, make, size, colour, uPlot */
/* exported curveChart, memoryCharts, sparkline */

/**
 * A chart that draws itself once it is on the page, and follows the width that it is given.
 * @param {Chart} chart
 */
function chart({ title, note, axis, data, lines, show, shaded }) {
  const box = make("div", { class: "chart", role: "img", "aria-label": `${title} by ${axis}` }, make("h3", {}, title), make("p", { class: "faint small" }, note));
  const look = { stroke: colour("faint"), grid: { stroke: colour("rule"), width: 1 }, ticks: { show: false } };
  const shade = (/** @type {import("uplot")} */ { ctx, bbox, valToPos }) => {
    if (!shaded) return;
    const [left, right] = shaded.map((at) => Math.min(Math.max(valToPos(at, "x", true), bbox.left), bbox.left + bbox.width));
    ctx.save();
    ctx.fillStyle = `${colour("faint")}22`;
    ctx.fillRect(left, bbox.top, right - left, bbox.height);
    ctx.restore();
  };
  /** @type {import("uplot") | undefined} */
  let plot;
  new ResizeObserver(() => requestAnimationFrame(() => {
    const frame = { width: box.clientWidth, height: 200 };
    if (plot || !frame.width) return plot?.setSize(frame);
    plot = new uPlot({
      ...frame,
      hooks: { drawClear: [shade] },
      scales: { x: { time: false }, y: { range: (_, least, most) => [0, 1.05 * (most || 1)] } },
      axes: [{ ...look, label: axis, labelSize: 16, size: 28 }, { ...look, size: 76, incrs: Array.from({ length: 60 }, (_, power) => 2 ** power), values: (_, ticks) => ticks.map((tick) => show(tick, 4)) }],
      series: [{ label: axis }, ...lines.map((line) => ({ points: { show: false }, ...line, spanGaps: true, value: (/** @type {unknown} */ _, /** @type {number | null} */ value) => (value === null ? "" : show(value)) }))],
    }, data, box);
  })).observe(box);
  return box;
}

/** @param {Finding} finding */
function curveChart({ curve, curveOn, span, axis, verdict, inBytes }) {
  if (curve.length === 0) return make("p", { class: "faint" }, "The page keeps no curve of these sites. `leakrank export --format csv` has it.");
  const x = curve.map((_, index) => span[0] + ((span[1] - span[0]) * index) / (curve.length - 1)).map((at) => (axis === "seconds" ? at : Math.round(at)));
  const line = { label: "live", stroke: colour(verdict), fill: `${colour(verdict)}22`, width: 2 };
  const title = inBytes ? "Live bytes" : "Live count";
  return chart({ title, note: `All its call stacks together, on ${curveOn}.`, axis, data: [x, curve], lines: [line], show: inBytes ? size : String });
}

function memoryCharts() {
  const charts = DATA.charts;
  if (!charts) return [];
  const { axis, processes, judged, isFoundLoop } = charts;
  /** @type {(figure: "heap" | "rss" | "pss", title: string) => HTMLElement} */
  const of = (figure, title) => {
    const isRead = figure !== "heap";
    const lines = processes.map(({ name, role }, index) => {
      const stroke = colour(role === "master" ? "leak" : "pool");
      const dash = isRead ? [2, 4] : [[], [6, 4], [2, 3], [10, 3, 2, 3]][index];
      return { label: processes.length > 1 ? `${name}, ${role}` : name, stroke, width: isRead ? 1 : 2, dash, points: { show: isRead, size: 6, fill: index < 2 ? stroke : colour("page"), stroke, dash: [] } };
    });
    const tables = processes.map((each) => /** @type {import("uplot").AlignedData} */ ([0, 1].map((column) => each[figure].map((point) => point[column]))));
    const readings = Math.max(0, ...processes.map((each) => each[figure].length));
    const note = isRead ? `Each dot is a real reading (${readings} at most).` : `Shaded: ${isFoundLoop ? "the loop that was found" : "the part that was judged"}.`;
    return chart({ title: `${title} of one process`, note, axis, data: uPlot.join(tables), lines, show: size, shaded: judged });
  };
  return processes.length ? [of("heap", "Live heap"), of("rss", "RSS"), of("pss", "PSS")] : [];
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
