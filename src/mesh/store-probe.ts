import { TimeoutError } from "@nats-io/nats-core";
import { describe } from "../base/errors.ts";
import { despitePauses } from "../base/time.ts";
import type { MeshAddress } from "../api/mesh-address.ts";
import { type Client, dial, type Wire } from "./dial.ts";
import { unlessMissing } from "./topology.ts";

/** A frozen broker does not even shake hands. One that refuses runs, but its store does not work. */
export type Diagnosis = { kind: "well" } | { kind: "frozen" | "unreachable" | "refuses"; why: string };

/** Gives the names of the streams. Each that holds mail is asked too, since a failed write can lock one up for good. */
export async function askStore({ jsm }: Wire): Promise<string[]> {
  const names = await jsm.streams.names().next();
  const mail = names.filter((name) => /^(?:DM|TASK|CHAT)_/.test(name));
  await Promise.all(mail.map((name) => unlessMissing(jsm.streams.info(name))));
  return names;
}

/** Uses a connection of its own, because a question to a locked stream holds up all else on its connection. */
export async function diagnoseBroker(address: MeshAddress, client: Client): Promise<Diagnosis> {
  let wire: Wire | undefined;
  try {
    await despitePauses(async () => {
      wire ??= await dial(address, client);
      await askStore(wire);
    });
    return { kind: "well" };
  } catch (error) {
    if (wire && !wire.nc.isClosed())
      return { kind: "refuses", why: error instanceof TimeoutError ? "its store does not answer" : describe(error) };
    const isSilent = error instanceof Error && error.cause instanceof TimeoutError;
    return { kind: isSilent ? "frozen" : "unreachable", why: describe(error) };
  } finally {
    await wire?.nc.close();
  }
}
