import { onTestFinished } from "vitest";
import { World, type WorldOptions } from "./world.ts";

/** A world that is taken down when the running test ends. */
export async function testWorld(options?: WorldOptions) {
  const world = await World.create(options);
  onTestFinished(() => world.close());
  return world;
}
