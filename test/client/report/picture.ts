// Draws the manual's picture of a report, from the made-up night of the tests. Run it with: npm run picture
import { join } from "node:path";
import { gatherReport } from "../../../src/client/report/gather.ts";
import { reportPage } from "../../../src/client/report/page.ts";
import { launchBrowser } from "./browser.ts";
import { backlogNight } from "./stored-home.ts";

const night = backlogNight();
const browser = await launchBrowser();
try {
  const page = await browser.newPage({ viewport: { width: 900, height: 860 } });
  const report = gatherReport(night.home, night.roll, undefined, night.now);
  await page.setContent(reportPage(night.home, { ...report, takeCommand: "git merge cotal/team" }));
  await page.screenshot({ path: join(import.meta.dirname, "..", "..", "..", "docs", "report.png") });
} finally {
  await browser.close();
  await night.close();
}
