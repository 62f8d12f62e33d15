import { join, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import type { World, WorldOptions } from "../support/world.ts";

/** For a script whose argument is a built checkout of a release. The world is that checkout's, and so runs its CLI. */
export async function inReleaseWorld(options: WorldOptions, work: (world: World, root: string) => Promise<void>) {
  if (!process.argv[2]) throw new Error("Give the path of a built checkout of the release.");
  const root = resolve(process.argv[2]);
  const load = (file: string) => import(pathToFileURL(join(root, "test/support", file)).href);
  (await load("interrupt.ts")).closeWorldsOnInterrupt();
  const world: World = await (await load("world.ts")).World.create(options);
  await work(world, root).finally(() => world.close());
}
