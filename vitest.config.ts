import { defineConfig } from "vitest/config";

const LONG = "test/**/*.long.test.ts";

export default defineConfig({
  test: {
    projects: [
      { extends: true, test: { name: "quick", include: ["test/**/*.test.ts"], exclude: [LONG] } },
      { extends: true, test: { name: "long", include: [LONG] } },
    ],
    // These only end a test that hangs. No test is timed.
    testTimeout: 120_000,
    hookTimeout: 60_000,
    // Tests spend much of their time waiting on other processes.
    maxWorkers: 3,
  },
});
