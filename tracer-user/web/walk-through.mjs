// Opens a report in headless Chromium and uses every view. Asserts what holds for any report, and prints what it saw as JSON.
//
//   [SCREENSHOTS=PREFIX] node walk-through.mjs CHROMIUM REPORT.html [--navigate] [FUNCTION-TO-SEARCH-FOR]...
//
// --navigate also tries Back, reloading and narrow screens, which takes as long as all the rest.
/* global document, DATA */
import assert from "node:assert/strict";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

const [executablePath, report, ...extras] = process.argv.slice(2);
const searches = extras.filter((word) => word !== "--navigate");
const prefix = process.env.SCREENSHOTS;
const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"] });
const page = await browser.newPage({ viewport: { width: 1280, height: 900 } });
const problems = [];
page.on("console", (message) => ["error", "warning"].includes(message.type()) && problems.push(message.text()));
page.on("pageerror", (error) => problems.push(String(error)));
page.on("request", (request) => request.url().startsWith("file:") || problems.push(`request for ${request.url()}`));

const address = pathToFileURL(report).href;
const open = (name) => page.getByRole("tab", { name }).click();
const shoot = (name) => prefix && page.screenshot({ path: `${prefix}-${name}.png` });
const text = (selector) => page.locator(selector).first().textContent();
const texts = (selector) => page.locator(selector).allTextContents();
const rows = page.locator("tr.finding");
const flameBytes = async (place = 0) => Number([...(await text("#flame-total")).matchAll(/\(([\d,]+) bytes\)/g)][place][1].replaceAll(",", ""));

const started = Date.now();
await page.goto(address);
await page.locator(".uplot canvas").first().waitFor();
const seen = { readyMillis: Date.now() - started, headline: await text("h1"), title: await page.title(), problems };

/** Starts afresh, at the place that `hash` gives. */
async function visit(hash) {
  await page.goto("about:blank");
  await page.goto(`${address}#${hash}`);
}

async function overview() {
  await shoot("overview");
  [seen.growthText] = await texts("#growth .lead");
  [seen.loop] = await texts("#loop");
  seen.causes = await texts(".causes li > div");
  seen.paths = await page.locator(".path").evaluateAll((all) => all.map((path) => [...path.children].map((step) => step.textContent)));
  seen.tiles = await page.locator(".total").evaluateAll((all) => all.reduce((sum, tile) => sum + Number(tile.dataset.bytes), 0));
  seen.masterCurveEnd = await page.evaluate(() => DATA.charts.processes[0].heap.at(-1)[1]);
  const [drawn, read] = await page.evaluate(() => [document.querySelector("[aria-label^=RSS] p").textContent, Math.max(...DATA.charts.processes.map(({ rss }) => rss.length))]);
  assert.ok(drawn.includes(`real reading (${read} at most)`), "the RSS chart says how many readings it has");
  if (await page.locator("#more-leaks").count()) {
    seen.moreLeaks = await text("#more-leaks");
    await page.locator("#more-leaks a").click();
    await rows.first().waitFor();
    seen.leaksByLink = await rows.count();
  }
}

async function findings() {
  await visit("");
  await page.getByRole("tab", { name: "Overview" }).press("ArrowRight");
  const all = await rows.count();
  seen.findings = await rows.locator("button").allTextContents();
  assert.match(await text("thead"), /growthon one rank.*sizesummed over ranks.*peak.*sum of peaks/);
  await rows.first().locator("button").press("Enter");
  assert.ok((await page.locator(".detail .stack li").count()) > 0, "a finding opens to its stack");
  await shoot("findings");
  await page.getByLabel("Filter").fill("no function has this name");
  assert.equal(await rows.count(), 0);
  await page.getByLabel("Filter").fill("rank 2");
  seen.whereOnRank2 = [...new Set(await texts(".finding .where"))];
  await page.getByLabel("Filter").fill("");
  assert.equal(await rows.count(), all);
  await page.getByLabel("Verdict").selectOption("leak");
  [seen.leaks, seen.leakNames, seen.leakRates] = [await rows.count(), await texts(".finding .site"), await texts(".finding .growth")];

  // A curve that had only a row's first site would end far below the row's size.
  const ends = await page.evaluate(() => DATA.findings.rows.filter((row) => row.verdict === "leak" && row.inBytes && row.kept > 1e6).map((row) => [Math.max(...row.curve), row.kept / DATA.processes]));
  assert.ok(ends.every(([curve, each]) => curve > 0.7 * each), `a row's curve covers the row: ${ends}`);
}

async function ranks() {
  await open("Ranks");
  seen.rankLabels = await texts(".rank-axis span");
  await page.locator("canvas.heat").first().press("ArrowRight");
  assert.match(await text("#readout"), /: .* at /);
  await shoot("ranks");
}

async function flamegraph() {
  await open("Flamegraph");
  await shoot("flamegraph");
  for (const metric of ["growth", "peak", "allocated", "kept", "live"]) {
    await page.getByLabel("Metric").selectOption(metric);
    seen[metric] = await flameBytes();
  }
  assert.equal(seen.tiles, seen.kept, "Overview's totals add up to the flamegraph's");
  assert.match(await text("#flame-meaning"), /summed over all processes/);
  seen.searched = {};
  await page.getByLabel("Metric").selectOption("peak");
  for (const name of searches) {
    await page.getByLabel("Search frames").fill(name);
    const titles = await page.locator(".flame .match").evaluateAll((all) => all.map((frame) => frame.title));
    seen.searched[name] = { bytes: await flameBytes(1), verdicts: [...new Set(titles.map((title) => title.split(", ").at(-1)))] };
  }
  await page.getByLabel("Metric").selectOption("live");
  await page.getByLabel("inverted").check();
  assert.equal(await flameBytes(), seen.live, "inverting keeps the total");
  await page.getByLabel("inverted").uncheck();
  await page.getByLabel("Search frames").fill((await page.locator(".flame button").nth(1).textContent()).slice(-4));
  assert.ok((await page.locator(".flame .match").count()) > 0, "the search marks frames");
  await page.locator(".flame button").nth(2).press("Enter");
  assert.doesNotMatch(await text("#flame-total"), /^all:/, "a frame zooms");
  await page.getByRole("button", { name: "Reset zoom" }).click();
  assert.match(await text("#flame-total"), /^all:/, "the zoom can be reset");
  if (await page.getByRole("option", { name: "master" }).count()) {
    await page.getByLabel("Ranks").selectOption("master");
    seen.masterLive = await flameBytes();
  }
}

/** All that the reader would notice if it were lost. */
const place = () => page.evaluate(() => {
  const all = (selector, field) => [...document.querySelectorAll(selector)].map((element) => element[field]);
  return {
    tab: all("[aria-selected=true]", "textContent"), theme: document.documentElement.dataset.theme, fields: all("main :is(input[type=search], select)", "value"),
    sorted: all("th[aria-sort$=ending] button", "textContent"), rows: all("tr.finding", "id"), open: all("[aria-expanded=true]", "textContent"),
    details: all("tr.detail", "tagName"), zoom: all("#flame-total", "textContent"),
  };
});

async function keepsThePlace() {
  await visit("");
  const steps = [
    () => open("Findings"),
    () => page.getByLabel("Filter").pressSequentially(seen.findings[0].slice(0, 3)),
    () => page.getByRole("button", { name: "size", exact: true }).click(),
    () => rows.first().locator("button").click(),
    () => page.locator("#theme").click(),
    () => open("Flamegraph"),
    () => page.getByLabel("Metric").selectOption("allocated"),
    () => page.locator(".flame button").nth(2).press("Enter"),
  ];
  const places = [await place()];
  for (const step of steps) {
    await step();
    places.push(await place());
    assert.notDeepEqual(places.at(-1), places.at(-2), `${step} changes something`);
  }
  assert.deepEqual(places[5], { ...places[4], theme: "dark" }, "the theme changes nothing else");
  for (const index of [...places.keys()].reverse()) {
    assert.deepEqual(await place(), places[index], "Back returns to each place");
    if (index === 5 || index === steps.length) {
      await page.reload();
      assert.deepEqual(await place(), places[index], "reload, like a mailed link, keeps the place");
    }
    if (index === 3) {
      const mark = await page.locator("th[aria-sort=descending] button").evaluate((head) => head.ownerDocument.defaultView.getComputedStyle(head, "::after").content);
      assert.match(mark, /↓/, "the sorted column is marked");
    }
    if (index > 0) await page.goBack();
  }
}

async function fitsNarrowScreens() {
  const first = await page.evaluate(() => DATA.findings.rows[0].id);
  for (const width of [400, 768]) {
    await page.setViewportSize({ width, height: 900 });
    await visit(`theme=dark&open=${first}`);
    for (const tab of ["Overview", "Ranks", "Flamegraph", "Node memory", "Warnings", "Findings"]) {
      await open(tab);
      if (tab === "Overview") await page.locator(".uplot canvas").last().waitFor();
      assert.ok((await page.evaluate(() => document.documentElement.scrollWidth)) <= width, `${tab} fits in ${width} px`);
    }
    assert.ok((await page.locator(".finding .site").first().boundingBox()).width > 0.8 * width, "a site's name has the whole width");
    await shoot(`findings-${width}`);
  }
}

await overview();
await findings();
await ranks();
await flamegraph();
await open("Node memory");
await shoot("memory");
await open("Warnings");
[seen.warnings, seen.recording] = [await page.locator("main li").count(), await text("main p")];
if (extras.includes("--navigate")) {
  await keepsThePlace();
  await fitsNarrowScreens();
}
seen.injected = await page.locator("img").count();
await browser.close();
console.log(JSON.stringify(seen));
