// What all views share. Text only ever enters the page as text nodes, never as markup.
"use strict";
/* exported DATA, VERDICTS, byId, make, size, counted, verdictLabel, table, choice, link, colour */

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {ReportData} */
const DATA = JSON.parse(byId("data").textContent ?? "");

/** @type {Verdict[]} The worst first. */
const VERDICTS = ["leak", "undecided", "pool", "transient"];

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string>} attributes
 * @param {(Node | string)[]} children
 */
function make(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, value));
  element.append(...children);
  return element;
}

/** @param {number} bytes */
function size(bytes, digits = 3) {
  const power = Math.min(Math.floor(Math.log2(Math.max(Math.abs(bytes), 1)) / 10), 6);
  const value = bytes / 1024 ** power;
  return `${Number(value.toPrecision(value >= 1000 ? Math.max(digits, 4) : digits))} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power]}`;
}

/** @type {(count: number, noun: string) => string} */
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** @param {Verdict} verdict */
function verdictLabel(verdict) {
  const mark = { leak: "▲", undecided: "◆", pool: "■", transient: "○" }[verdict];
  return make("span", { class: `verdict ${verdict}` }, `${mark} ${verdict}`);
}

/**
 * @param {string[]} head
 * @param {(Node | string)[][]} rows
 */
function table(head, rows) {
  const body = rows.map((cells) => make("tr", {}, ...cells.map((cell, index) => make("td", { "data-label": index ? head[index] : "" }, cell))));
  return make("table", { class: "plain" }, make("thead", {}, make("tr", {}, ...head.map((name) => make("th", { scope: "col" }, name)))), make("tbody", {}, ...body));
}

/**
 * @param {string} label
 * @param {string[]} options
 * @param {string} chosen The first is chosen if this is none of them.
 */
function choice(label, options, chosen) {
  return make("select", { "aria-label": label }, ...options.map((option) => make("option", option === chosen ? { selected: "" } : {}, option)));
}

/**
 * A link to another place on the page.
 * @param {string} text
 * @param {Record<string, string>} changes
 */
function link(text, changes) {
  const place = Object.entries({ ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))), ...changes });
  return make("a", { href: `#${new URLSearchParams(place.filter(([, value]) => value))}` }, text);
}

/** @param {string} name One of the style sheet's variables. */
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
