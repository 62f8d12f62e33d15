#!/usr/bin/env node
import module from "node:module";

const [major, minor] = process.versions.node.split(".").map(Number);
if (major < 22 || (major === 22 && minor < 19)) {
  console.error(
    `Error: cotal-pi and Pi need Node 22.19 or newer, and this is ${process.versions.node}. Install a newer Node.`,
  );
  process.exit(1);
}

const { start } = module.createRequire(import.meta.url)("../dist/bundle/cli/start.cjs");
await start(import.meta.url, process.argv.slice(2));
