import { cpSync, globSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { expect, test } from "vitest";
import { scratch } from "../git/repository.ts";
import { ROOT } from "../support/world.ts";

test("a command's compiled code is kept, and is not used for another build or once it is cut short", async () => {
  const folder = scratch();
  for (const name of ["package.json", "oclif.manifest.json", "bin", "dist"])
    cpSync(join(ROOT, name), join(folder, name), { recursive: true });
  const env = { HOME: folder, COTAL_PI_HOME: join(folder, "home"), NODE_COMPILE_CACHE: join(folder, "cache") };
  const run = (more = {}) =>
    execa(process.execPath, [join(folder, "bin/run.js"), "logs"], { env: { ...env, ...more }, extendEnv: false });
  const said = async (more = {}) => (await run(more)).stderr;
  const caches = () => globSync(join(folder, "cache/*/cotal-pi-*"));

  expect([await said({ NODE_DISABLE_COMPILE_CACHE: "1" }), caches()]).toEqual(["Nothing in the log.", []]);
  await run();
  const [cache = ""] = caches();
  const { ino } = statSync(cache);
  expect([await said(), statSync(cache).ino]).toEqual(["Nothing in the log.", ino]);

  writeFileSync(cache, readFileSync(cache).subarray(0, 5000));
  expect([await said(), statSync(cache).size > 5000]).toEqual(["Nothing in the log.", true]);

  const bundle = join(folder, "dist/bundle/cli/main.cjs");
  writeFileSync(bundle, readFileSync(bundle, "utf8").replace("Nothing in the log.", "Nothing in the LOG."));
  expect(await said()).toBe("Nothing in the LOG.");
});
