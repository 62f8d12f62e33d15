import type { Caller } from "./caller.ts";
import { DaemonClient } from "./daemon-client.ts";

/** What one call of the client has to work with. */
export interface Context extends Caller {
  daemon: DaemonClient;
  /** Tells of the step that a slow call has reached. */
  say: (step: string) => void;
}
