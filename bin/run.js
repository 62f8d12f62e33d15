#!/usr/bin/env node
import module from "node:module";

if (process.versions.node.localeCompare("22.19.0", "en", { numeric: true }) < 0) {
  console.error(
    `Error: cotal-pi and Pi need Node 22.19 or newer, and this is ${process.versions.node}. Install a newer Node.`,
  );
  process.exit(1);
}

module.enableCompileCache();
const { main } = await import("../dist/bundle/cli/main.js");
await main(import.meta.url, process.argv.slice(2));
