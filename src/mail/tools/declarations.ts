// The build replaces this file with the values that it exports, so that a seat's Pi loads no handler and no mesh client.
import { toJsonSchema } from "@valibot/to-json-schema";
import type { MeshTool } from "../../api/seat-options.ts";
import { TOOLS } from "./tool-calls.ts";

/** What the model is told of each tool. It is plain JSON Schema, because strict providers reject anything more. */
export const DECLARATIONS = Object.entries(TOOLS).map(([name, { description, schema }]) => ({
  name: name as MeshTool,
  description,
  parameters: Object.fromEntries(Object.entries(toJsonSchema(schema)).filter(([key]) => key !== "$schema")),
}));
