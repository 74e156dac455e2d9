// The flamegraph. Each frame is a button, so that the keyboard reaches it.
"use strict";
/* global DATA, make, size, choice, recall, remember */
/* exported flameView */

const FLAME_VERDICTS = [["transient", "#cfd3d8", ""], ["pool", "#8cc8f0", ""], ["undecided", "#f0e442", "◆ "], ["leak", "#f08a4b", "▲ "]];
const FLAME_ROW = 20;
/** Frames narrower than this share of the graph are not drawn until it is zoomed. */
const FLAME_NARROWEST = 0.002;
/** @type {Record<string, string>} */
const FLAME_METRICS = {
  growth: "Bytes gained over the judged part of the run",
  live: "Bytes live at the end",
  peak: "Each site's own peak. They came at different times, so this is no peak of the heap",
  allocated: "All bytes ever allocated",
  kept: "Bytes live at the end, and leaks that shutdown freed at their size when the loop ended",
};

/**
 * The bytes and the verdict in one of the data's rows.
 * @param {number} row
 * @param {number} view
 * @param {number} metric
 */
function flameFigure(row, view, metric) {
  const { rows, figures } = DATA.flame;
  return rows[row].length ? figures[rows[row][view]].slice(2 * metric, 2 * metric + 2) : [0, 0];
}

/**
 * @param {number} view
 * @param {number} metric
 * @param {boolean} inverted
 */
function flameTree(view, metric, inverted) {
  const { nodes } = DATA.flame;
  /** @type {FlameNode} */
  const root = { name: 0, bytes: 0, verdict: 0, parent: null, children: new Map() };
  nodes.forEach(([, , row], index) => {
    const [bytes, verdict] = flameFigure(row, view, metric);
    if (!bytes) return;
    const names = [];
    for (let at = index; at !== 0; at = nodes[at][0]) names.push(nodes[at][1]);
    let node = root;
    for (const name of [null, ...(inverted ? names : names.reverse())]) {
      if (name !== null) {
        const child = node.children.get(name) ?? { name, bytes: 0, verdict: 0, parent: node, children: new Map() };
        node.children.set(name, child);
        node = child;
      }
      node.bytes += bytes;
      node.verdict = Math.max(node.verdict, verdict);
    }
  });
  return root;
}

/** @type {(node: FlameNode | null) => FlameNode[]} From the root to `node`. */
const flamePath = (node) => (node ? [...flamePath(node.parent), node] : []);

/** @param {number} bytes */
const exactSize = (bytes) => `${size(bytes)} (${bytes.toLocaleString("en")} bytes)`;

function flameView() {
  const { names, metrics, views, totals } = DATA.flame;
  const [metric, view] = [choice("Metric", metrics, recall("metric") || (DATA.findings.counts[0] ? "growth" : "kept")), choice("Ranks", views, recall("ranks"))];
  const inverted = make("input", { type: "checkbox", ...(recall("inverted") ? { checked: "" } : {}) });
  const search = make("input", { type: "search", placeholder: "Search", "aria-label": "Search frames", value: recall("search") });
  const reset = make("button", {}, "Reset zoom");
  const [graph, status, meaning] = [make("div", { class: "flame" }), make("p", { id: "flame-total", "aria-live": "polite" }), make("p", { id: "flame-meaning", class: "faint" })];
  const build = () => flameTree(view.selectedIndex, metric.selectedIndex, inverted.checked);
  let root = build();

  /**
   * What the search finds under `zoomed`. Functions that were folded away have their totals apart from the tree.
   * @param {FlameNode} zoomed
   * @param {(name: number) => boolean} matches
   */
  function found(zoomed, matches) {
    /** @type {(node: FlameNode) => number} */
    const inTree = (node) => (matches(node.name) ? node.bytes : [...node.children.values()].reduce((sum, child) => sum + inTree(child), 0));
    const folded = totals.filter(([name]) => matches(name)).map(([, row]) => flameFigure(row, view.selectedIndex, metric.selectedIndex)[0]);
    const bytes = (zoomed === root ? folded : []).reduce((a, b) => Math.max(a, b), inTree(zoomed));
    const isExact = folded.length === 0 || (zoomed === root && names.filter((_, name) => matches(name)).length === 1);
    return `; ${isExact ? "" : "at least "}${exactSize(bytes)} match`;
  }

  /** @param {FlameNode} node */
  function zoom(node) {
    const path = flamePath(node);
    remember({ zoom: path.slice(1).map(({ name }) => name).join(".") });
    draw();
    /** @type {HTMLElement | undefined} */ (graph.children[path.length - 1])?.focus();
  }

  function draw() {
    const zoomed = recall("zoom").split(".").reduce((node, name) => node.children.get(Number(name)) ?? node, root);
    const wanted = search.value.toLowerCase();
    const matches = (/** @type {number} */ name) => wanted !== "" && name !== 0 && names[name].toLowerCase().includes(wanted);
    /** @type {HTMLElement[]} */
    const frames = [];
    let deepest = 0;
    const place = (/** @type {FlameNode} */ node, /** @type {number} */ depth, /** @type {number} */ left, /** @type {number} */ width) => {
      const [verdict, fill, mark] = FLAME_VERDICTS[node.verdict];
      const style = `top:${depth * FLAME_ROW}px;left:${left * 100}%;width:${width * 100}%;background:${fill}`;
      const title = `${names[node.name]}: ${size(node.bytes)}, ${verdict}`;
      const frame = make("button", { style, title, "aria-label": title, class: matches(node.name) ? "match" : "" }, mark + names[node.name]);
      frame.onclick = () => zoom(node);
      frames.push(frame);
      deepest = Math.max(deepest, depth);
    };
    const descend = (/** @type {FlameNode} */ node, /** @type {number} */ depth, /** @type {number} */ left) => {
      if (!(node.bytes / zoomed.bytes >= FLAME_NARROWEST)) return;
      place(node, depth, left, node.bytes / zoomed.bytes);
      for (const child of [...node.children.values()].sort((a, b) => b.bytes - a.bytes)) {
        descend(child, depth + 1, left);
        left += child.bytes / zoomed.bytes;
      }
    };
    const callers = flamePath(zoomed.parent);
    callers.forEach((node, depth) => place(node, depth, 0, 1));
    descend(zoomed, callers.length, 0);
    graph.replaceChildren(...frames);
    graph.style.height = `${(deepest + 1) * FLAME_ROW}px`;
    reset.disabled = zoomed === root;
    status.textContent = `${names[zoomed.name]}: ${exactSize(zoomed.bytes)}${wanted ? found(zoomed, matches) : ""}. Choose a frame to zoom.`;
    meaning.textContent = `${FLAME_METRICS[metric.value]}. The heap ${["all processes", "workers"].includes(view.value) ? "summed over" : "of"} ${view.value}.`;
  }
  metric.onchange = view.onchange = inverted.onchange = (event) => {
    // A path from the root means another thing once the graph is upside down.
    remember({ metric: metric.value, ranks: view.selectedIndex ? view.value : "", inverted: inverted.checked ? "1" : "", ...(event.target === inverted ? { zoom: "" } : {}) });
    root = build();
    draw();
  };
  search.oninput = () => {
    remember({ search: search.value }, "search");
    draw();
  };
  reset.onclick = () => zoom(root);
  draw();
  const legend = FLAME_VERDICTS.map(([name, fill, mark]) => make("span", { class: "key", style: `background:${fill}` }, mark + name));
  return [make("div", { class: "row" }, metric, view, make("label", {}, inverted, " inverted"), search, reset, ...legend.reverse()), meaning, status, graph];
}
