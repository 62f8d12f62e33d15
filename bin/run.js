#!/usr/bin/env node
import module from "node:module";

const [major, minor] = process.versions.node.split(".").map(Number);
if (major < 22 || (major === 22 && minor < 19)) {
  console.error(
    `Error: cotal-pi and Pi need Node 22.19 or newer, and this is ${process.versions.node}. Install a newer Node.`,
  );
  process.exit(1);
}

module.enableCompileCache();
const { main } = module.createRequire(import.meta.url)("../dist/bundle/cli/main.cjs");
await main(import.meta.url, process.argv.slice(2));
