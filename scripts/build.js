// Builds dist/. Everything is bundled, because loading many small modules costs start-up time and memory.
import { hash } from "node:crypto";
import { globSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { basename } from "node:path";
import { build } from "esbuild";
import { DECLARATIONS } from "../src/tools/declarations.ts";
import { buildTypes } from "./build-types.js";

// The NATS client and oclif are CommonJS, and an ESM bundle has no require of its own.
const withRequire = {
  js: 'import { createRequire as __createRequire } from "node:module"; const require = __createRequire(import.meta.url);',
};
const withSourceMaps = { sourcemap: true, sourcesContent: false };
const bundledPackages = new Set();

// The tools' schemas stand beside their handlers, and Pi needs only the JSON that they come to.
const declarationsAsData = {
  name: "declarations-as-data",
  setup: ({ onLoad }) =>
    onLoad({ filter: /src[\\/]tools[\\/]declarations\.ts$/ }, () => ({
      contents: `export const DECLARATIONS = ${JSON.stringify(DECLARATIONS)};`,
    })),
};

async function bundle(options) {
  const common = { bundle: true, platform: "node", target: "node22", format: "esm", minify: true, metafile: true };
  const result = await build({ ...common, logLevel: "warning", plugins: [declarationsAsData], ...options });
  for (const input of Object.keys(result.metafile.inputs)) {
    const [folder] = /^.*node_modules\/(?:@[^/]+\/)?[^/]+/.exec(input) ?? [];
    if (folder) bundledPackages.add(folder);
  }
  return result;
}

function licenceOf(folder) {
  const { name, version, license } = JSON.parse(readFileSync(`${folder}/package.json`, "utf8"));
  const texts = globSync(`${folder}/{LICEN[CS]E,licen[cs]e,NOTICE}*`).map((file) => readFileSync(file, "utf8"));
  return [`${name} ${version} (${license})`, ...texts].join("\n\n");
}

rmSync("dist", { recursive: true, force: true });
buildTypes("src/client/index.ts", "dist/types");

const commands = globSync("commands/*.ts").map((file) => [`commands/${basename(file, ".ts")}`, file]);
await bundle({
  entryPoints: {
    ...Object.fromEntries(commands),
    "cli/main": "src/terminal/main.ts",
    "cli/help": "src/terminal/help.ts",
    "cli/unknown-command": "src/terminal/unknown-command.ts",
    "client/index": "src/client/index.ts",
  },
  outdir: "dist/bundle",
  ...withSourceMaps,
  splitting: true,
  chunkNames: "chunks/[hash]",
  banner: withRequire,
  // oclif reads the names of command classes, and asks for TypeScript only to transpile, which is switched off.
  keepNames: true,
  external: ["typescript"],
});
await bundle({
  entryPoints: ["src/daemon/main.ts", "src/daemon/sweep.ts", "src/daemon/aftermath.ts"],
  outdir: "dist/bundle/daemon",
  ...withSourceMaps,
  banner: withRequire,
});
await bundle({ entryPoints: ["src/pi/spare-program.ts"], outdir: "dist/bundle/pi", banner: withRequire });
await bundle({
  entryPoints: ["src/connector/index.ts"],
  outfile: "dist/bundle/connector/index.js",
  external: ["@cotal-ai/core"],
});
await bundle({ entryPoints: ["src/extension/managed.ts"], outfile: "dist/managed.mjs" });
await bundle({
  entryPoints: ["src/extension/sandboxed.ts"],
  outfile: "dist/sandboxed.mjs",
  external: ["@earendil-works/*"],
});
const standalone = await bundle({ entryPoints: ["src/extension/standalone.ts"], format: "cjs", write: false });
const id = hash(
  "sha256",
  readFileSync("dist/bundle/daemon/main.js", "utf8") +
    readFileSync("dist/managed.mjs", "utf8") +
    readFileSync("dist/sandboxed.mjs", "utf8"),
);
const { version } = JSON.parse(readFileSync("package.json", "utf8"));
writeFileSync("dist/build.json", JSON.stringify({ version, id: id.slice(0, 16) }));
writeFileSync("dist/LICENSES.txt", [...bundledPackages].map(licenceOf).join("\n\n----\n\n"));

await bundle({
  entryPoints: ["src/extension/loader.ts"],
  outfile: "dist/standalone.js",
  minify: false,
  external: ["@earendil-works/*"],
  define: { STANDALONE_BUNDLE: JSON.stringify(standalone.outputFiles[0].text) },
});
