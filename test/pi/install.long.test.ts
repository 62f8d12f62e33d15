import { mkdirSync, readFileSync, rmSync, symlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import * as v from "valibot";
import { expect, test } from "vitest";
import { findPair, fingerprintNow, Pair } from "../../src/pi/install.ts";
import { firstWorkingNode } from "../../src/process/programs.ts";
import { testWorld } from "../support/test-world.ts";
import { PI_ENTRIES, type World } from "../support/world.ts";
import { barePi } from "./support/bare-pi.ts";

function folder(world: World, name: string, links: Record<string, string>) {
  const path = join(world.dir, name);
  mkdirSync(path, { recursive: true });
  for (const [link, target] of Object.entries(links)) symlinkSync(target, join(path, link));
  return path;
}

const hasChanged = (pair: Pair) => fingerprintNow(pair) !== pair.fingerprint;

/** A program that prints a version, and counts its runs. */
const stub = (world: World, path: string, version: string) =>
  world.write(path, `#!/bin/sh\necho >> ${world.dir}/runs\necho ${version}\n`, 0o755);

test("a per-shell folder that is gone leaves the same Pi and Node, and Pi starts", async () => {
  const world = await testWorld();
  const shell = folder(world, "multishell-1", { pi: PI_ENTRIES["1.11.0"], node: process.execPath });
  const stale = dirname(stub(world, "stale/node", "v18.19.0"));
  stub(world, "stale/pi", "0.80.0");
  const env = { ...world.env, PATH: `${shell}:${stale}` };
  const first = v.parse(Pair, JSON.parse(JSON.stringify(await findPair(env))));
  expect(first).toMatchObject({ version: "1.11.0", searchPath: env.PATH });
  expect(hasChanged(first)).toBe(false);
  rmSync(shell, { recursive: true });
  expect(hasChanged(first)).toBe(true);
  const second = await findPair(env, first);
  expect([second.version, hasChanged(second)]).toEqual(["1.11.0", false]);
  const { turn } = await barePi(world, { binary: second.pi.path, env: { ...env, PATH: second.searchPath } });
  expect((await turn("hello")).news).toBe("hello");
});

test("an upgrade is noticed, and nothing is run until then", async () => {
  const world = await testWorld();
  const env = { PATH: dirname(stub(world, "p/pi", "1.11.0")) };
  stub(world, "p/node", "v24.0.0");
  const runs = () => readFileSync(join(world.dir, "runs"), "utf8").length;
  const first = await findPair(env);
  expect([await findPair(env, first), runs()]).toEqual([first, 2]);
  stub(world, "p/pi", "1.11.10");
  const second = await findPair(env, first);
  expect(second.version).toBe("1.11.10");
  stub(world, "p/node", "v26.10.0");
  expect(hasChanged(second)).toBe(true);
});

test("a removed pair is found again on another PATH or with a version manager, or is named as missing", async () => {
  const world = await testWorld();
  const env = { HOME: world.dir, PATH: join(world.dir, "gone") };
  await expect(findPair(env)).rejects.toMatchObject({ code: "pi_missing" });
  const broken = dirname(world.write("broken/pi", "#!/bin/sh\necho half installed; exit 1\n", 0o755));
  await expect(findPair(env, undefined, [broken])).rejects.toThrow("half installed");
  for (const version of ["9.1.0", "24.1.0"]) stub(world, `../.nvm/versions/node/v${version}/bin/node`, `v${version}`);
  const nvm = dirname(stub(world, "../.nvm/versions/node/v24.1.0/bin/pi", "1.4.0"));
  expect(await findPair(env, undefined, [broken])).toMatchObject({
    version: "1.4.0",
    searchPath: `${env.PATH}:${nvm}`,
  });
  expect((await findPair(env, undefined, [dirname(stub(world, "caller/pi", "1.5.0"))])).version).toBe("1.5.0");
});

test("a Node that is too old is named", async () => {
  const world = await testWorld();
  const old = stub(world, "old/node", "v20.11.0");
  await expect(firstWorkingNode([old], {})).rejects.toMatchObject({
    code: "node_missing",
    message: expect.stringContaining(`${old} is 20.11.0`),
  });
});

test("Pi from 0.86 up to before 1.2 is refused by name", async () => {
  const world = await testWorld();
  const env = (version: string) => ({ PATH: dirname(stub(world, `${version}/pi`, version)) });
  for (const version of ["0.79.10", "0.85.12", "1.2.0", "1.11.0"])
    expect((await findPair(env(version))).version).toBe(version);
  for (const version of ["0.86.0", "0.100.0", "1.1.12"])
    await expect(findPair(env(version))).rejects.toThrow(`Pi ${version} sends mail to the model with no system prompt`);
  await expect(findPair(env("0.79.9"))).rejects.toMatchObject({ code: "pi_unsupported" });
});
