import { createHash, randomBytes, randomUUID } from "node:crypto";

export interface Identity {
  owner: string;
  actor: string;
  lifecycleUid: string;
}

export const OPERATOR_NAME = "operator";

export function completeIdentity(given: Partial<Identity> = {}): Identity {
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

/** A short, stable stand-in for text that is too long or too free for a file name or a key. */
export function digest(text: string): string {
  return createHash("sha256").update(text).digest("hex").slice(0, 16);
}
