// Builds dist/: the compiled sources, and the three bundles that are loaded where start-up time matters.
import { execFileSync } from "node:child_process";
import { rmSync } from "node:fs";
import { build } from "esbuild";

const common = { bundle: true, platform: "node", target: "node22", format: "esm", logLevel: "warning" };
// The NATS client is CommonJS, and an ESM bundle has no require of its own.
const withRequire = {
  js: 'import { createRequire as __createRequire } from "node:module"; const require = __createRequire(import.meta.url);',
};

rmSync("dist", { recursive: true, force: true });
execFileSync("node_modules/.bin/tsc", ["--noCheck"], { stdio: "inherit" });

await build({
  ...common,
  entryPoints: ["src/daemon/main.ts"],
  outfile: "dist/bundle/daemon/main.js",
  banner: withRequire,
  minify: true,
  keepNames: true,
});
await build({ ...common, entryPoints: ["src/extension/managed.ts"], outfile: "dist/managed.mjs" });

const { outputFiles } = await build({
  ...common,
  entryPoints: ["src/extension/standalone.ts"],
  format: "cjs",
  minify: true,
  write: false,
});
await build({
  ...common,
  entryPoints: ["src/extension/loader.ts"],
  outfile: "dist/standalone.js",
  external: ["@earendil-works/*"],
  define: { STANDALONE_BUNDLE: JSON.stringify(outputFiles[0].text) },
});
