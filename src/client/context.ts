import type { Caller } from "../local/caller.ts";
import type { Hosts } from "./hosts.ts";

/** What one call of the client has to work with. */
export interface Context extends Caller {
  hosts: Hosts;
  /** Tells of the step that a slow call has reached. */
  say: (step: string) => void;
}
