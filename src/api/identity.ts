import * as v from "valibot";

export const Identity = v.object({ owner: v.string(), actor: v.string(), lifecycleUid: v.string() });
export type Identity = v.InferOutput<typeof Identity>;

export const OPERATOR_NAME = "operator";

export function completeIdentity(given: Partial<Identity> = {}): Identity {
  // Loaded only now, since every command needs this file and the module is slow to load.
  const { randomBytes, randomUUID } = process.getBuiltinModule("node:crypto");
  return {
    owner: given.owner ?? "local",
    actor: given.actor ?? randomUUID().replaceAll("-", ""),
    lifecycleUid:
      given.lifecycleUid ??
      BigInt(`0x${randomBytes(20).toString("hex")}`)
        .toString(36)
        .padStart(26, "0"),
  };
}

export function principalOf({ owner, actor }: Identity): string {
  return `${owner}.${actor}`;
}
