import { defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    include: ["test/**/*.test.ts"],
    // These only end a test that hangs. No test is timed.
    testTimeout: 120_000,
    hookTimeout: 60_000,
    // Tests spend much of their time waiting on other processes.
    maxWorkers: 3,
  },
});
