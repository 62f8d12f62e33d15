// Writes the client's type declarations. The package has no dependencies, so valibot's types travel with them.
import { execFileSync } from "node:child_process";
import { copyFileSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, relative } from "node:path";

export function buildTypes(entry, outFolder) {
  const emitted = mkdtempSync(join(tmpdir(), "cotal-pi-types-"));
  const options = ["--project", "scripts/tsconfig.client.json", "--outDir"];
  execFileSync(process.execPath, ["node_modules/typescript/bin/tsc", ...options, emitted], { stdio: "inherit" });

  // A set that is being walked also yields what is added to it, so this reaches all that the entry imports.
  const reached = new Set([entry]);
  for (const source of reached) {
    const declaration = source.replace(/\.ts$/, ".d.ts");
    const target = join(outFolder, relative("src", declaration));
    const text = readFileSync(join(emitted, declaration), "utf8")
      .replace(/"(\.[^"]+)\.ts"/g, (_, path) => (reached.add(join(dirname(source), `${path}.ts`)), `"${path}.js"`))
      .replaceAll('"valibot"', `"${relative(dirname(target), outFolder)}/valibot.js"`);
    mkdirSync(dirname(target), { recursive: true });
    writeFileSync(target, text);
  }
  copyFileSync("node_modules/valibot/dist/index.d.mts", join(outFolder, "valibot.d.ts"));
  rmSync(emitted, { recursive: true });
}
