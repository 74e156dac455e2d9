// The flamegraph. Each frame is a button, so that the keyboard reaches it.
"use strict";
/* global DATA, make, size, choice */
/* exported flameView */

const FLAME_VERDICTS = [["transient", "#cfd3d8", ""], ["pool", "#8cc8f0", ""], ["undecided", "#f0e442", "◆ "], ["leak", "#f08a4b", "▲ "]];
const FLAME_ROW = 20;
/** Frames narrower than this share of the graph are not drawn until it is zoomed. */
const FLAME_NARROWEST = 0.002;

/**
 * @param {number} view
 * @param {number} metric
 * @param {boolean} inverted
 */
function flameTree(view, metric, inverted) {
  /** @type {FlameNode} */
  const root = { name: "all", bytes: 0, verdict: 0, parent: null, children: new Map() };
  const add = (/** @type {string[]} */ names, /** @type {number} */ bytes, /** @type {number} */ verdict) => {
    let node = root;
    for (const name of bytes ? [null, ...names] : []) {
      if (name !== null) {
        const child = node.children.get(name) ?? { name, bytes: 0, verdict: 0, parent: node, children: new Map() };
        node.children.set(name, child);
        node = child;
      }
      node.bytes += bytes;
      node.verdict = Math.max(node.verdict, verdict);
    }
  };
  for (const { stack, figures } of DATA.flame.sites) {
    const names = stack.map((number) => DATA.frames[number]).map(([name, source, , isPython]) => (isPython ? `${name} (${source})` : name));
    add(inverted ? names : names.reverse(), figures[view][metric], figures[view][4]);
  }
  add([`[${DATA.flame.restSites} smaller sites]`], DATA.flame.rest[view][metric], 0);
  return root;
}

function flameView() {
  const [metric, view] = [choice("Metric", ["growth", "live", "peak", "allocated"]), choice("Ranks", DATA.flame.views)];
  const inverted = make("input", { type: "checkbox" });
  const search = make("input", { type: "search", placeholder: "Search", "aria-label": "Search frames" });
  const [graph, status] = [make("div", { class: "flame" }), make("p", { id: "flame-total", "aria-live": "polite" })];
  metric.value = flameTree(0, 0, false).bytes ? "growth" : "live";
  let zoomed = flameTree(0, 0, false);

  function draw() {
    const wanted = search.value.toLowerCase();
    const matches = (/** @type {FlameNode} */ node) => wanted !== "" && node.name.toLowerCase().includes(wanted);
    /** @type {(node: FlameNode) => number} */
    const matched = (node) => (matches(node) ? node.bytes : [...node.children.values()].reduce((sum, child) => sum + matched(child), 0));
    /** @type {HTMLElement[]} */
    const frames = [];
    let deepest = 0;
    const place = (/** @type {FlameNode} */ node, /** @type {number} */ depth, /** @type {number} */ left, /** @type {number} */ width) => {
      const [verdict, fill, mark] = FLAME_VERDICTS[node.verdict];
      const style = `top:${depth * FLAME_ROW}px;left:${left * 100}%;width:${width * 100}%;background:${fill}`;
      const title = `${node.name}: ${size(node.bytes)}, ${verdict}`;
      const frame = make("button", { style, title, "aria-label": title, class: matches(node) ? "match" : "" }, mark + node.name);
      frame.onclick = () => {
        zoomed = node;
        draw();
        /** @type {HTMLElement} */ (graph.children[depth]).focus();
      };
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
    const path = [];
    for (let node = zoomed.parent; node; node = node.parent) path.unshift(node);
    path.forEach((node, depth) => place(node, depth, 0, 1));
    descend(zoomed, path.length, 0);
    graph.replaceChildren(...frames);
    graph.style.height = `${(deepest + 1) * FLAME_ROW}px`;
    const found = wanted ? `; ${size(matched(zoomed))} match` : "";
    status.textContent = `${zoomed.name}: ${size(zoomed.bytes)} (${zoomed.bytes.toLocaleString("en")} bytes)${found}. Choose a frame to zoom.`;
  }
  const rebuild = () => {
    zoomed = flameTree(view.selectedIndex, metric.selectedIndex, inverted.checked);
    draw();
  };
  metric.onchange = view.onchange = inverted.onchange = rebuild;
  search.oninput = draw;
  rebuild();
  const legend = FLAME_VERDICTS.map(([name, fill, mark]) => make("span", { style: `background:${fill};color:#111;padding:0 8px;border-radius:3px` }, mark + name));
  return [make("div", { class: "row" }, metric, view, make("label", {}, inverted, " inverted"), search, ...legend.reverse()), status, graph];
}
