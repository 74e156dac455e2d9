// Opens a report in headless Chromium and uses every view. Prints what it saw as JSON.
//
//   node walk-through.mjs CHROMIUM REPORT.html SCREENSHOT-PREFIX
import assert from "node:assert/strict";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

const [executablePath, report, prefix] = process.argv.slice(2);
const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"] });
const page = await browser.newPage({ viewport: { width: 1280, height: 900 } });
const problems = [];
page.on("console", (message) => ["error", "warning"].includes(message.type()) && problems.push(message.text()));
page.on("pageerror", (error) => problems.push(String(error)));
page.on("request", (request) => request.url().startsWith("file:") || problems.push(`request for ${request.url()}`));
const open = (name) => page.getByRole("tab", { name }).click();
const shoot = (name) => page.screenshot({ path: `${prefix}-${name}.png` });

const started = Date.now();
await page.goto(pathToFileURL(report).href);
await page.locator(".uplot canvas").first().waitFor();
const seen = { readyMillis: Date.now() - started, headline: await page.locator("h1").textContent(), problems };
await shoot("overview");

await page.getByRole("tab", { name: "Overview" }).press("ArrowRight");
const rows = page.locator("tr.finding");
const all = await rows.count();
seen.findings = await rows.locator("button").allTextContents();
await rows.first().locator("button").press("Enter");
assert.ok((await page.locator(".detail .stack li").count()) > 0, "a finding opens to its stack");
await shoot("findings");
await page.getByRole("button", { name: "live", exact: true }).click();
assert.equal(await page.locator("th[aria-sort=descending]").textContent(), "live");
await page.getByLabel("Filter").fill("no function has this name");
assert.equal(await rows.count(), 0);
await page.getByLabel("Filter").fill("");
assert.equal(await rows.count(), all);
await page.getByLabel("Verdict").selectOption("leak");
seen.leaks = await rows.count();

await open("Ranks");
await page.locator("canvas.heat").first().press("ArrowRight");
assert.match(await page.locator("#readout").textContent(), /: .* at /);
await shoot("ranks");

await open("Flamegraph");
await shoot("flamegraph");
const total = async () => Number((await page.locator("#flame-total").textContent()).match(/\(([\d,]+) bytes\)/)[1].replaceAll(",", ""));
for (const metric of ["growth", "peak", "allocated", "live"]) {
  await page.getByLabel("Metric").selectOption(metric);
  seen[metric] = await total();
}
await page.getByLabel("inverted").check();
assert.equal(await total(), seen.live, "inverting keeps the total");
await page.getByLabel("inverted").uncheck();
await page.getByLabel("Search frames").fill((await page.locator(".flame button").nth(1).textContent()).slice(-4));
assert.ok((await page.locator(".flame .match").count()) > 0, "the search marks frames");
await page.locator(".flame button").nth(2).press("Enter");
assert.doesNotMatch(await page.locator("#flame-total").textContent(), /^all:/, "a frame zooms");
await page.getByLabel("Ranks").selectOption("master");
seen.masterLive = await total();

await open("Node memory");
await shoot("memory");
await open("Warnings");
seen.warnings = await page.locator("main li").count();
await open("Overview");
await page.locator("#theme").click();
await page.locator(".uplot canvas").first().waitFor();
await shoot("dark");
seen.injected = await page.locator("img").count();
await browser.close();
console.log(JSON.stringify(seen));
