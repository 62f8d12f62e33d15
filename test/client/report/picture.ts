// Draws the README's picture of a report, from the made-up night of the tests. Run it with: npm run picture
import { join } from "node:path";
import { gatherReport } from "../../../src/client/report/gather.ts";
import { reportPage } from "../../../src/client/report/page.ts";
import { launchBrowser } from "./browser.ts";
import { smallNight } from "./stored-home.ts";

const night = smallNight();
const browser = await launchBrowser();
try {
  const page = await browser.newPage({ viewport: { width: 820, height: 760 } });
  await page.setContent(reportPage(night.home, gatherReport(night.home, night.roll, undefined, night.now)));
  await page.screenshot({ path: join(import.meta.dirname, "..", "..", "..", "docs", "report.png") });
} finally {
  await browser.close();
  await night.close();
}
