import { hasCode } from "../base/errors.ts";
import { connector } from "./connector.ts";

// Cotal loads an extension by importing it, and expects it to register itself.
try {
  const { registry } = await import("@cotal-ai/core");
  registry.register(connector);
} catch (error) {
  if (!hasCode(error, "ERR_MODULE_NOT_FOUND") || !String(error).includes("'@cotal-ai/core'")) throw error;
  console.warn(
    '"cotal-pi" is the backend that Cotal loads, and Cotal is not installed here. To run seats from your own program, import { connect } from "cotal-pi/client".',
  );
}

export { connector };
