import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import type { Browser, BrowserContextOptions, Page } from "playwright-core";
import { afterAll, expect, onTestFinished, test } from "vitest";
import { gatherReport } from "../../../src/client/report/gather.ts";
import { reportPage } from "../../../src/client/report/page.ts";
import { suiteRequires } from "../../support/requirements.ts";
import { launchBrowser } from "./browser.ts";
import { backlogNight, bigNight, seatNamed, smallNight, StoredHome } from "./stored-home.ts";

const PHONE = { viewport: { width: 360, height: 740 }, isMobile: true, colorScheme: "dark" } as const;
const DESK = { viewport: { width: 1100, height: 800 } };
let browser: Browser;
suiteRequires(["browser"], async () => (browser = await launchBrowser()));
afterAll(() => browser?.close());

async function open(night: StoredHome, device: BrowserContextOptions, diffs?: Map<string, string>) {
  const file = join(night.dir, "report.html");
  writeFileSync(
    file,
    reportPage(night.home, gatherReport(night.home, night.roll, undefined, night.now, Infinity), diffs),
  );
  const page = await browser.newPage(device);
  const noise: string[] = [];
  page.on("request", (request) =>
    request.url().startsWith("file:") && request.isNavigationRequest() ? 0 : noise.push(request.url()),
  );
  page.on("console", (message) => noise.push(message.text()));
  onTestFinished(async () => (await page.close(), night.close()));
  await page.goto(pathToFileURL(file).href);
  return { page, noise };
}

/** Set SCREENSHOTS to a folder to look at them. */
const keep = (page: Page, name: string, fullPage = true) =>
  process.env.SCREENSHOTS && page.screenshot({ path: join(process.env.SCREENSHOTS, `${name}.png`), fullPage });
const widthOf = (page: Page) => page.evaluate("document.documentElement.scrollWidth");
const background = (page: Page) => page.evaluate("getComputedStyle(document.body).backgroundColor");

test("four seats get a lane each, spending, and a tree whose rows open, and nothing is fetched", async () => {
  const { page, noise } = await open(smallNight(), DESK);
  expect(await page.locator(".lane > span").allInnerTexts()).toEqual(["builder-1", "builder-2", "lead", "reviewer"]);
  expect(await page.locator(".needs .run").allInnerTexts()).toEqual([
    "cotal-pi retry 91bc40d8",
    'cotal-pi answer builder-1 "…"',
  ]);
  expect(await page.locator(".scale span").first().innerText()).toBe("$1.23");
  const lane = page.locator(".lane", { hasText: "builder-1" });
  const [chart, crash] = [(await lane.locator("svg").boundingBox())!, (await lane.locator(".crash").boundingBox())!];
  // It crashed 153 minutes into a night of 446.
  expect((crash.x + crash.width / 2 - chart.x) / chart.width).toBeCloseTo(0.35, 1);
  expect(await page.locator(".tree ul .title").allInnerTexts()).toEqual(["Parse ISO dates", "Review the date parser"]);

  const output = page.getByText("not ok 4").first();
  expect(await output.isVisible()).toBe(false);
  await page.locator("summary", { hasText: "Parse negative numbers" }).click();
  expect(await output.isVisible()).toBe(true);
  await keep(page, "4-desk");
  expect([await background(page), noise]).toEqual(["rgb(255, 255, 255)", []]);
});

test("on a phone in dark mode nothing is wider than the screen", async () => {
  const { page } = await open(smallNight(), PHONE);
  await page.locator("summary", { hasText: "Parse ISO dates" }).click();
  await keep(page, "4-phone");
  expect([await widthOf(page), await background(page)]).toEqual([360, "rgb(19, 22, 28)"]);
});

test("on a phone an item opens to its review, its check and its diff, and a long line stays on the screen", async () => {
  const added = `+  return /^\\d{4}-\\d\\d-\\d\\d$/.test(text) ? new Date(text) : undefined; // <script>${"w".repeat(80)}`;
  const diff = `diff --git a/dates.js b/dates.js\n--- a/dates.js\n+++ b/dates.js\n@@ -1,3 +1,3 @@\n function parse(text) {\n-  return undefined;\n${added}\n }`;
  const { page, noise } = await open(backlogNight(), PHONE, new Map([["12", diff]]));
  expect(await page.locator(".tree h2").allTextContents()).toEqual([
    "Failed",
    "Blocked",
    "Still open",
    "Landed",
    "No change",
    "Rejected",
  ]);
  const item = (key: string) => page.locator("details", { has: page.locator("summary", { hasText: key }) });
  for (const key of ["#12", "#14"]) await item(key).locator("summary").click();
  expect(await item("#12").innerText()).toMatch(
    /reviewer asked for changes\s+A leap day is refused\.\s+reviewer approved/,
  );
  expect((await item("#12").locator("ins").innerText()).trimEnd()).toBe(added);
  expect(await item("#14").innerText()).toMatch(/Check\s+npm test failed\s+not ok 4 - keeps the sign/);
  await keep(page, "items-phone");
  expect([await widthOf(page), noise]).toEqual([360, []]);
});

test("200 seats each have a lane, and the tasks are still near the top", async () => {
  const { page } = await open(bigNight(200, 3), PHONE);
  expect([await page.locator(".lane").count(), await page.locator("summary").count()]).toEqual([200, 600]);
  expect((await page.locator(".tree").boundingBox())!.y).toBeLessThan(3 * PHONE.viewport.height);
  expect([await widthOf(page), await page.locator(".state").first().innerText()]).toEqual([
    360,
    expect.not.stringContaining("done"),
  ]);
  await page.locator(".legend").evaluate((legend) => legend.scrollIntoView());
  await keep(page, "200-phone", false);
  await page.emulateMedia({ colorScheme: "light" });
  await page.setViewportSize({ width: 1100, height: 900 });
  await page.locator(".legend").evaluate((legend) => legend.scrollIntoView());
  await keep(page, "200-desk", false);
});

test("whatever an agent writes shows as text", async () => {
  const text = `"></title></svg></details><img src=x.png><script>document.title="ran"</script>&amp; ${"w".repeat(300)}`;
  const night = new StoredHome();
  night.seats.set(text, seatNamed(text, { warnings: [text] }));
  night.fill(() => {
    night.crash(text, text);
    for (const ending of ["asking", "failed", "unanswered"] as const)
      night.work(text, ending + text, ending, { text, says: text });
  });
  const { page, noise } = await open(night, PHONE);
  for (const row of await page.locator("summary").all()) await row.click();
  expect(await page.locator(".story .text").first().innerText()).toBe(text);
  expect(await page.locator(".lane span").getAttribute("title")).toBe(text);
  expect([await page.locator("img, script").count(), await widthOf(page), noise]).toEqual([0, 360, []]);
});
