// Writes the last of the snapshots from a release. Never run it to make a test pass: users' scripts rely on the committed one.
//   sh scripts/setup.sh node test/release/make-surface.ts RELEASE_CHECKOUT
import { globSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { format, resolveConfig } from "prettier";
import { inReleaseWorld } from "./release-world.ts";
import { commandsOf, exportsOf, jsonOf, SNAPSHOTS, type Surface, variablesIn } from "./surface.ts";

const SNAPSHOT = SNAPSHOTS.at(-1)!;

await inReleaseWorld({}, async (world, root) => {
  const surface: Surface = {
    ...commandsOf(root),
    exports: await exportsOf(root),
    variables: variablesIn(globSync(join(root, "{README.md,docs/*.md}"))),
    json: await jsonOf(world),
  };
  const options = { ...(await resolveConfig(SNAPSHOT)), filepath: SNAPSHOT };
  writeFileSync(SNAPSHOT, await format(JSON.stringify(surface, null, 2), options));
});
