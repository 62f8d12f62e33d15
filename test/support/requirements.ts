// What a test may need of the machine. Where that is missing, the test is skipped and the reason is printed.
import { existsSync } from "node:fs";
import { execaSync } from "execa";
import { beforeAll, beforeEach, TestRunner } from "vitest";
import which from "which";
import { findBrowser } from "../client/report/browser.ts";
import { CURRENT_BROKER } from "./broker.ts";

export const IN_OWN_NAMESPACE = ["--user", "--map-root-user", "--pid", "--fork", "--mount-proc"];

const has = (program: string) => which.sync(program, { nothrow: true }) !== null;
const works = (program: string, ...args: string[]) => !execaSync(program, args, { reject: false }).failed;
const onPath = (program: string): Requirement => [() => has(program), `${program} on PATH`];
const fetched = (what: string, option: string) => `${what}, which "sh scripts/setup.sh ${option}" fetches`;

type Requirement = [isMet: () => boolean, what: string];

const REQUIREMENTS = {
  root: [() => process.getuid?.() === 0, "to run as root"],
  ps: onPath("ps"),
  prlimit: onPath("prlimit"),
  openssl: onPath("openssl"),
  script: onPath("script"),
  systemd: onPath("systemd-analyze"),
  namespaces: [() => works("unshare", ...IN_OWN_NAMESPACE, "true"), "unshare, and the right to make namespaces"],
  browser: [() => findBrowser() !== undefined, fetched("Chromium", "--browser")],
  currentBroker: [() => existsSync(CURRENT_BROKER), fetched("a current nats-server", "--current-broker")],
  sandbox: [
    () => has("socat") && has("rg") && works("bwrap", "--unshare-all", "--ro-bind", "/", "/", "true"),
    `the right to make namespaces, and ${fetched("bubblewrap, socat and ripgrep", "--sandbox")}`,
  ],
} satisfies Record<string, Requirement>;

/** Skips the running test unless the machine has this. */
export function requires(name: keyof typeof REQUIREMENTS) {
  const [isMet, what] = REQUIREMENTS[name];
  TestRunner.getCurrentTest()!.context.skip(!isMet(), `It needs ${what}.`);
}

/** The same for each test of a suite. `setUp` takes the place of the suite's `beforeAll`. */
export function suiteRequires(names: (keyof typeof REQUIREMENTS)[], setUp?: () => Promise<unknown>) {
  if (setUp && names.every((name) => REQUIREMENTS[name][0]())) beforeAll(setUp);
  beforeEach(() => names.forEach(requires));
}
