import { registry } from "@cotal-ai/core";
import { connector } from "./connector.ts";

// Cotal loads an extension by importing it, and expects it to register itself.
registry.register(connector);

export { connector };
