import { createRequire } from "node:module";
import { compileFunction } from "node:vm";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { wrapTextWithAnsi } from "@earendil-works/pi-tui";
import type * as Standalone from "./standalone.ts";

/** `standalone.ts` as one CommonJS string, put here by the build. Pi would take 3 s and 200 MB to transpile it as code. */
declare const STANDALONE_BUNDLE: string;

/** The default export of `dist/standalone.js`. With no identity it does nothing at all. */
export default function cotal(pi: ExtensionAPI): void {
  const hasIdentity = ["COTAL_NAME", "COTAL_AGENT_FILE", "COTAL_LINK"].some((name) => process.env[name]?.trim());
  // After the first load the identity has left the environment, and lives under this key.
  if (!hasIdentity && !(Symbol.for("cotal-pi.extension") in globalThis)) return;
  const module = { exports: {} as typeof Standalone };
  compileFunction(STANDALONE_BUNDLE, ["module", "exports", "require"], { filename: "standalone.js" })(
    module,
    module.exports,
    createRequire(import.meta.url),
  );
  module.exports.activate(pi, { url: import.meta.url, wrap: wrapTextWithAnsi });
}
