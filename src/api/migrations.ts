import type { Migration } from "../base/records.ts";

/** Every step from the first format of each stored file to its current one. A step that was released never changes. */
export const MIGRATIONS = {
  seat: [],
  env: [],
  spool: [],
  broker: [],
  operatorIdentity: [],
  operatorMessage: [],
} satisfies Record<string, Migration[]>;
