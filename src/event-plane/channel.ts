import { JetStreamApiCodes, JetStreamApiError } from "@nats-io/jetstream";
import { Failure } from "../api/errors.ts";
import { eventChannel } from "../api/event-channel.ts";
import type { Identity } from "../api/identity.ts";
import type { Wire } from "../mesh/dial.ts";
import { streamName, subjectFor } from "../mesh/subjects.ts";
import { ensureSpace } from "../mesh/topology.ts";

const CONFIRM_MS = 3000;

/** An agent's event channel on one wire. */
export class EventChannel {
  readonly name: string;
  readonly #wire: Wire;
  readonly #subject: string;

  constructor(wire: Wire, identity: Identity) {
    this.name = eventChannel(identity);
    this.#wire = wire;
    this.#subject = subjectFor(wire.space, identity, { kind: "channel", channel: this.name });
  }

  /** Throws why frames cannot be written. A writer that is new cannot go on from frames that it does not know. */
  async check(isNewWriter: boolean): Promise<void> {
    const { mayPublish, jsm, space } = this.#wire;
    if (!mayPublish(this.#subject))
      throw new Failure("mesh_denied", `Its creds do not let it post events. They must allow #${this.name}.`);
    if (!isNewWriter) return;
    await ensureSpace(this.#wire);
    const { state } = await jsm.streams.info(streamName(space, "CHAT"), { subjects_filter: this.#subject });
    if (state.subjects?.[this.#subject]) throw this.taken();
  }

  /** Stores a frame only if the last one stands at `after`. Otherwise it tells where the last one does stand. */
  async append(id: string, body: string, after: number): Promise<{ isStored: boolean; last: number }> {
    try {
      const options = { msgID: id, expect: { lastSubjectSequence: after }, timeout: CONFIRM_MS };
      // The id is ours alone, so a duplicate is this very frame, and the answer has its place.
      return { isStored: true, last: (await this.#wire.js.publish(this.#subject, body, options)).seq };
    } catch (error) {
      const isConflict = error instanceof JetStreamApiError && error.code === JetStreamApiCodes.StreamWrongLastSequence;
      const last = isConflict ? /\d+$/.exec(error.message)?.[0] : undefined;
      if (last === undefined) throw error;
      return { isStored: false, last: Number(last) };
    }
  }

  /** Creds may not read a stored message back, but with them nobody else can write on this subject either. */
  async endsWith(id: string): Promise<boolean> {
    const { authenticated, jsm, space } = this.#wire;
    if (authenticated) return true;
    const last = await jsm.streams.getMessage(streamName(space, "CHAT"), { last_by_subj: this.#subject });
    return last?.header.get("Nats-Msg-Id") === id;
  }

  taken(): Failure {
    return new Failure(
      "identity_in_use",
      `Its event channel holds frames that this seat did not write. Spawn the agent anew, so that it gets another channel than #${this.name}.`,
    );
  }
}
