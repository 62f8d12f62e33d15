import { execa } from "execa";
import { expect } from "vitest";
import { testWorld } from "../../support/test-world.ts";
import type { World, WorldOptions } from "../../support/world.ts";
import { crewIn } from "../../tasks/crew.ts";

export async function host(options?: WorldOptions) {
  const world = await testWorld(options);
  const { spawn: hire, ...crew } = await crewIn(world);
  return Object.assign(world, crew, { hire });
}

/** Runs `export | import` through a shell's pipe, each command in its own world. */
export async function pipe(from: World, to: World, exportArgs: string[], importArgs = ["--cwd", to.cwd]) {
  const quoted = (words: string[]) => words.map((word) => `'${word}'`).join(" ");
  const inWorld = (world: World, args: string[]) =>
    `(cd '${world.cwd}' && env -i ${quoted([...Object.entries(world.env).map((pair) => pair.join("=")), "cotal-pi", ...args])})`;
  const line = `${inWorld(from, ["export", ...exportArgs])} | ${inWorld(to, ["import", ...importArgs])}`;
  return execa("bash", ["-o", "pipefail", "-c", line], { reject: false, all: true });
}

export async function move(...args: Parameters<typeof pipe>) {
  const { exitCode, all } = await pipe(...args);
  expect(exitCode, all).toBe(0);
  return all;
}

export async function codeOf(work: Promise<unknown>) {
  return work.then(
    () => "no error",
    (error: { code: string }) => error.code,
  );
}
