import { hasCode } from "../base/errors.ts";
import { type Connector, connector } from "./connector.ts";

/** Cotal's plugin contract. What this registers must agree, field by field, with the `cotal` key of package.json. */
export default function register(host: { register: (extension: Connector) => void }): void {
  host.register(connector);
}

const core = await import("@cotal-ai/core").catch((error: unknown) => {
  if (!hasCode(error, "ERR_MODULE_NOT_FOUND") || !String(error).includes("'@cotal-ai/core'")) throw error;
});
// A Cotal from before that contract only imports us. One that stages plugins refuses any that registers when imported.
if (core?.registry && !core.stagePlugin) register(core.registry);

export { connector };
