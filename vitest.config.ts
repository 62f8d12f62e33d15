import { delimiter, join } from "node:path";
import { configDefaults, defineConfig } from "vitest/config";
import type { Reporter } from "vitest/node";

const LONG = "test/**/*.long.test.ts";
const WITH_MODEL = "test/model/*.test.ts";
const PROJECTS = "test/projects/*.test.ts";
// What these test depends on the broker's version, so they run a second time, on the one that scripts/setup.sh unpacks.
const ON_CURRENT_BROKER = [
  "test/mesh/*.test.ts",
  "test/daemon/{broker/local-broker,outages}.long.test.ts",
  "test/release/home.long.test.ts",
];
const PATH = [join(import.meta.dirname, ".tools", "nats-current", "bin"), process.env.PATH].join(delimiter);

/** Vitest only counts the tests that were skipped. Those that a filter left out have no note. */
const skipReasons: Reporter = {
  onTestCaseResult(test) {
    const result = test.result();
    if (result.state === "skipped" && result.note) console.log(`SKIPPED ${test.fullName}\n  ${result.note}`);
  },
};

export default defineConfig({
  test: {
    projects: [
      { extends: true, test: { name: "quick", include: ["test/**/*.test.ts"], exclude: [LONG, WITH_MODEL, PROJECTS] } },
      { extends: true, test: { name: "long", include: [LONG] } },
      {
        extends: true,
        test: {
          name: "current-broker",
          include: ON_CURRENT_BROKER,
          env: { PATH },
          setupFiles: "test/support/on-current-broker.ts",
        },
      },
      {
        extends: true,
        test: { name: "model", include: [WITH_MODEL], testTimeout: 600_000, env: { TEST_PATIENCE_MS: "300000" } },
      },
      {
        extends: true,
        test: {
          name: "projects",
          include: [PROJECTS],
          testTimeout: 900_000,
          env: { TEST_PATIENCE_MS: process.env.TEST_PATIENCE_MS ?? "600000" },
        },
      },
    ],
    reporters: [...configDefaults.reporters, skipReasons],
    // These only end a test that hangs. No test is timed.
    testTimeout: 120_000,
    hookTimeout: 60_000,
    // Tests spend much of their time waiting on other processes.
    maxWorkers: 3,
  },
});
