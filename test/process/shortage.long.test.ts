import { join } from "node:path";
import { expect, test } from "vitest";
import which from "which";
import { spawnPi } from "../../src/pi/handle.ts";
import { findPair } from "../../src/pi/install.ts";
import { PiProcess } from "../../src/pi/process.ts";
import { findShortage } from "../../src/process/shortage.ts";
import { requires } from "../support/requirements.ts";
import { testWorld } from "../support/test-world.ts";

test("the real Pi's ways of dying under a limit are shortages", async () => {
  requires("prlimit");
  const world = await testWorld();
  const found: Record<string, unknown> = {};
  for (const limit of ["nofile=8", "nofile=14", "as=30000000", "as=200000000", "as=700000000", "data=5000000"]) {
    const args = ["--core=0", `--${limit}`, join(world.bin, "pi"), "--version"];
    const quiet = { event: () => {}, streaming: () => {}, stderr: () => {} };
    const pi = new PiProcess(spawnPi({ binary: which.sync("prlimit"), args, cwd: world.cwd, env: world.env }), quiet);
    const how = await pi.exited;
    found[limit] = findShortage(how, pi.stderr) ? "waits" : `${how} ${pi.stderr}`;
  }
  expect(Object.entries(found).filter(([, verdict]) => verdict !== "waits")).toEqual([]);

  world.write("tight/pi", `#!/bin/sh\nexec prlimit --core=0 --nofile=8 ${world.bin}/pi "$@"\n`, 0o755);
  const failure: unknown = await findPair({ ...world.env, PATH: `${world.cwd}/tight:${world.env.PATH}` }).catch(
    (error) => error,
  );
  expect([failure, findShortage(failure)]).toMatchObject([{ code: "no_resources" }, "descriptors"]);
});

test.each([
  ["Pi could not be started: spawn /bin/pi EMFILE.", "", "descriptors"],
  [new Error("No start", { cause: new Error("ENFILE: file table overflow, open 'a'") }), "", "descriptors"],
  ["Pi could not be started: spawn ENOMEM.", "", "memory"],
  ["Pi could not be started: spawn /bin/pi EAGAIN.", "", "processes"],
  ["Pi exited with code 2.", "/bin/pi: 2: Cannot fork", "processes"],
  ["Pi was killed by SIGABRT.", "", "processes"],
  [
    "Pi was killed by SIGABRT.",
    "Warning: Failed to load CA certificates off thread: resource temporarily unavailable",
    "processes",
  ],
  [
    "Pi was killed by SIGABRT.",
    "FATAL ERROR: Reached heap limit Allocation failed - JavaScript heap out of memory",
    undefined,
  ],
  ["Pi was killed by SIGABRT.", "----- Native stack trace -----\n 1: 0x7f node::Abort()", undefined],
  ["Pi was killed by SIGKILL.", "", undefined],
  ["Pi was killed by SIGSEGV.", "", undefined],
  ["Pi exited with code 1.", "Error: EAGAIN: resource temporarily unavailable, read", undefined],
  ["Pi exited with code 1.", "Error: Failed to load extension: boom", undefined],
  ["Pi could not be started: spawn /bin/pi ENOENT.", "", undefined],
])("%s %s", (failure, stderr, shortage) => expect(findShortage(failure, stderr)).toBe(shortage));
