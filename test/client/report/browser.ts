import { chromium } from "playwright-core";
import which from "which";

const NAMES = ["chromium", "chromium-browser", "google-chrome"];

/** The Chromium on PATH, or the one that CHROMIUM names. */
export function findBrowser() {
  return process.env.CHROMIUM ?? NAMES.flatMap((name) => which.sync(name, { nothrow: true }) ?? [])[0];
}

/** It resolves no host, so it can reach nothing. */
export function launchBrowser() {
  const executablePath = findBrowser();
  if (!executablePath) throw new Error("Chromium is needed. Run: sh scripts/setup.sh --browser");
  const args = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"];
  return chromium.launch({ executablePath, args });
}
