// Builds dist/. Everything is bundled, because loading many small modules costs start-up time and memory.
import { hash } from "node:crypto";
import { appendFileSync, globSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { build } from "esbuild";
import { DECLARATIONS } from "../src/mail/tools/declarations.ts";
import { buildTypes } from "./build-types.js";
import { noticeComment, noticesOf, packagesIn, sbomOf } from "./notices.js";

// The NATS client and oclif are CommonJS, and an ESM bundle has no require of its own.
const withRequire = {
  js: 'import { createRequire as __createRequire } from "node:module"; const require = __createRequire(import.meta.url);',
};
// Unlike an ESM bundle, this loads one of Node's own modules only when the code that needs it runs.
const asCommonJs = {
  format: "cjs",
  define: { "import.meta.dirname": "__dirname", "import.meta.url": "__url" },
  banner: { js: '"use strict"; const __url = require("node:url").pathToFileURL(__filename).href;' },
};
const withSourceMaps = { sourcemap: true, sourcesContent: false };
const bundledPackages = [];

// The tools' schemas stand beside their handlers, and Pi needs only the JSON that they come to.
const declarationsAsData = {
  name: "declarations-as-data",
  setup: ({ onLoad }) =>
    onLoad({ filter: /src[\\/]mail[\\/]tools[\\/]declarations\.ts$/ }, () => ({
      contents: `export const DECLARATIONS = ${JSON.stringify(DECLARATIONS)};`,
    })),
};

// One character beyond ASCII makes V8 keep a whole bundle at two bytes a character, and esbuild leaves those in patterns.
const onlyAscii = {
  name: "only-ascii",
  setup: ({ onLoad }) =>
    onLoad({ filter: /(?:src|ansis|jetstream)[\\/].*\.c?[jt]s$/ }, ({ path }) => ({
      contents: readFileSync(path, "utf8").replace(
        /[\u0080-\uffff]/g,
        (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`,
      ),
      loader: "default",
    })),
};

// Its formatter fills 270 KB of tables when it is loaded, and nothing here formats.
const withoutJsoncFormatter = {
  name: "without-jsonc-formatter",
  setup: ({ onResolve }) =>
    onResolve({ filter: /\/string-intern$/ }, ({ path, resolveDir }) => ({
      path: join(resolveDir, `${path}.js`),
      sideEffects: false,
    })),
};

// Every command reads the CLI's whole bundle, so the libraries that only `add` needs have files of their own.
const BACKLOG_LIBRARIES = ["markdown-it", "csv-parse/sync", "jsonc-parser", "@exodus/bytes/encoding-lite.js"];
const fileOfLibrary = (name) => `./${name.replace(/\W+/g, "-").replace(/^-/, "")}.cjs`;
const backlogLibrariesApart = {
  name: "backlog-libraries-apart",
  setup: ({ onResolve }) =>
    onResolve({ filter: new RegExp(`^(?:${BACKLOG_LIBRARIES.join("|")})$`) }, ({ path }) => ({
      path: fileOfLibrary(path),
      external: true,
    })),
};

async function bundle({ morePlugins = [], ...options }) {
  const common = { bundle: true, platform: "node", target: "node22", format: "esm", minify: true, metafile: true };
  const alias = {
    // Its main file loads its parts in a way that a bundler cannot follow.
    "jsonc-parser": "jsonc-parser/lib/esm/main.js",
    // Its main file is a bundle of other packages, which the bill of materials would miss.
    minimatch: "minimatch/raw",
  };
  const plugins = [declarationsAsData, onlyAscii, withoutJsoncFormatter, ...morePlugins];
  const result = await build({ ...common, logLevel: "warning", plugins, alias, ...options });
  bundledPackages.push(...packagesIn(result));
  return result;
}

/** A bundle that works when it is copied by itself, and so carries its own notices. */
async function bundleAlone(entry, outfile, external) {
  const result = await bundle({ entryPoints: [entry], outfile, external, ...withSourceMaps });
  appendFileSync(outfile, noticeComment(packagesIn(result)));
}

rmSync("dist", { recursive: true, force: true });
buildTypes("src/client/index.ts", "dist/types");

// oclif wants a file for each of these. Each file only names its part of the one bundle, which runs no part until then.
const parts = [
  ...globSync("commands/*.ts").map((file) => [`commands/${basename(file, ".ts")}`, file]),
  ["cli/help", "src/terminal/help.ts"],
  ["cli/unknown-command", "src/terminal/unknown-command.ts"],
];
await bundle({
  stdin: {
    contents: [
      'exports.main = require("./src/terminal/main.ts").main;',
      ...parts.map(([name, file]) => `exports["${name}"] = () => require("./${file}");`),
    ].join("\n"),
    resolveDir: ".",
  },
  outfile: "dist/bundle/cli/main.cjs",
  ...withSourceMaps,
  ...asCommonJs,
  // oclif asks for TypeScript only to transpile, which is switched off.
  external: ["typescript"],
  morePlugins: [backlogLibrariesApart],
});
await bundle({ entryPoints: ["src/terminal/start.ts"], outfile: "dist/bundle/cli/start.cjs", ...asCommonJs });
for (const name of BACKLOG_LIBRARIES)
  await bundle({
    stdin: { contents: `module.exports = require("${name}");`, resolveDir: "." },
    outfile: `dist/bundle/cli/${fileOfLibrary(name)}`,
    format: "cjs",
  });
mkdirSync("dist/bundle/commands");
for (const [name] of parts)
  writeFileSync(`dist/bundle/${name}.cjs`, `module.exports = require("../cli/main.cjs")["${name}"]();\n`);
await bundle({
  entryPoints: { "client/index": "src/client/index.ts" },
  outdir: "dist/bundle",
  ...withSourceMaps,
  splitting: true,
  chunkNames: "chunks/[hash]",
  banner: withRequire,
});
await bundle({
  entryPoints: ["src/daemon/main.ts", "src/daemon/sweep.ts", "src/daemon/sweep-home.ts"],
  outdir: "dist/bundle/daemon",
  ...withSourceMaps,
  ...asCommonJs,
});
// The keeper of an older daemon starts main.js by that name.
writeFileSync("dist/bundle/daemon/package.json", JSON.stringify({ type: "commonjs" }));
await bundle({ entryPoints: ["src/pi/spare-program.ts"], outdir: "dist/bundle/pi", banner: withRequire });
await bundleAlone("src/cotal/index.ts", "dist/bundle/connector/index.js", ["@cotal-ai/core"]);
await bundleAlone("src/extension/managed.ts", "dist/managed.mjs");
await bundleAlone("src/extension/sandboxed.ts", "dist/sandboxed.mjs", ["@earendil-works/*"]);
// The file holds this code as a string, and stack traces count its lines and columns from the start of that.
const standalone = await bundle({
  entryPoints: ["src/extension/standalone.ts"],
  outfile: "dist/standalone.js",
  format: "cjs",
  write: false,
  ...withSourceMaps,
});
const [standaloneMap, standaloneCode] = standalone.outputFiles;
writeFileSync(standaloneMap.path, standaloneMap.contents);
const id = hash(
  "sha256",
  readFileSync("dist/bundle/daemon/main.js", "utf8") +
    readFileSync("dist/managed.mjs", "utf8") +
    readFileSync("dist/sandboxed.mjs", "utf8"),
);
const { version } = JSON.parse(readFileSync("package.json", "utf8"));
writeFileSync("dist/build.json", JSON.stringify({ version, id: id.slice(0, 16) }));
writeFileSync("dist/LICENSES.txt", noticesOf(bundledPackages));
writeFileSync("dist/sbom.cdx.json", JSON.stringify(sbomOf(bundledPackages), null, 2));

await bundle({
  entryPoints: ["src/extension/loader.ts"],
  outfile: "dist/standalone.js",
  minify: false,
  external: ["@earendil-works/*"],
  define: { STANDALONE_BUNDLE: JSON.stringify(standaloneCode.text) },
  footer: { js: noticeComment(packagesIn(standalone)) },
});
