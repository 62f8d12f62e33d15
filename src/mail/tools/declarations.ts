// The build replaces this file with the values that it exports, so that a seat's Pi loads no handler and no mesh client.
import { toJsonSchema } from "@valibot/to-json-schema";
import type { MeshTool } from "../../api/seat-options.ts";
import { TOOLS } from "./tool-calls.ts";

/**
 * What the model is told of each tool. It is plain JSON Schema, because strict providers reject anything more.
 * It leaves out what changes nothing: the handler itself refuses an argument that it does not know.
 */
export const DECLARATIONS = Object.entries(TOOLS).map(([name, { description, schema }]) => {
  const { type, properties, required = [] } = toJsonSchema(schema);
  return {
    name: name as MeshTool,
    description,
    parameters: { type, properties, ...(required.length > 0 && { required }) },
  };
});
