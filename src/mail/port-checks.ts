import * as v from "valibot";
import { MESH_TOOLS } from "../api/seat-options.ts";
import { ProviderTrouble } from "../api/pi-link.ts";
import { ParkCause } from "../api/set-aside.ts";
import { CONDITION_CODES } from "../mesh/presence.ts";
import { TurnMoment } from "./mail.ts";
import type { DaemonApi } from "./port.ts";

const Keys = v.array(v.string());
const Maybe = v.optional(v.string());

// Objects are loose, because a Pi and its daemon can be of different releases.
const Activity = v.looseObject({
  status: v.picklist(["idle", "working", "waiting"]),
  condition: v.optional(v.object({ code: v.picklist(CONDITION_CODES), message: Maybe })),
  reason: Maybe,
  trouble: v.optional(ProviderTrouble),
  heldUntil: v.optional(v.number()),
});

/** The arguments of each call that the extension makes of its daemon. */
const DAEMON_CALLS: {
  [Name in keyof DaemonApi]-?: v.GenericSchema<unknown, Parameters<NonNullable<DaemonApi[Name]>>>;
} = {
  hello: v.tuple([v.looseObject({ lastPromptAt: v.number() })]),
  open: v.tuple([v.looseObject({ inFlight: Keys, committed: Keys })]),
  next: v.tuple([TurnMoment]),
  commit: v.tuple([Keys]),
  release: v.tuple([Keys]),
  isolate: v.tuple([Keys]),
  park: v.tuple([Keys, v.string(), v.optional(ParkCause)]),
  whoWaits: v.tuple([]),
  mayGoOn: v.tuple([]),
  report: v.tuple([Activity]),
  callTool: v.tuple([v.looseObject({ id: v.string(), name: v.picklist(MESH_TOOLS), args: v.unknown() })]),
  progress: v.tuple([]),
  streaming: v.tuple([]),
  fault: v.tuple([v.picklist(["watchdog", "aborted", "overflow", "storage", "refused"]), v.string()]),
};

/**
 * Checks the arguments of each call before it is served. Most calls get no answer that could carry a refusal, so
 * `onRefusal` hears it too.
 */
export function withChecks(api: DaemonApi, onRefusal: (message: string) => void): object {
  const calls = Object.entries<v.GenericSchema<unknown, unknown[]>>(DAEMON_CALLS).map(([name, schema]) => [
    name,
    (...given: unknown[]): unknown => {
      const args = v.safeParse(schema, given);
      if (args.success) return Reflect.apply(Reflect.get(api, name), undefined, args.output);
      const message = `The extension's call ${name} was ignored: its argument ${v.getDotPath(args.issues[0])} is not valid.`;
      onRefusal(message);
      throw new Error(message);
    },
  ]);
  return Object.fromEntries(calls);
}
