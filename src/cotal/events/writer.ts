import { randomUUID } from "node:crypto";
import { JetStreamApiCodes, JetStreamApiError } from "@nats-io/jetstream";
import { Failure } from "../../api/errors.ts";
import type { Identity } from "../../api/identity.ts";
import type { Warn } from "../../base/errors.ts";
import type { Wire } from "../../mesh/dial.ts";
import { type Author, senderOf } from "../../mesh/publish.ts";
import { eventChannel, FRAME_KIND, streamName, subjectFor } from "../../mesh/subjects.ts";
import { ensureSpace } from "../../mesh/topology.ts";
import { interruption, type Step, stepFor } from "./mapping.ts";
import { entriesAfter, type PlacedEntry, type PlaneState, type Progress, readState, saveState } from "./progress.ts";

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

export interface Source {
  /** Where the writer keeps its state. */
  folder: string;
  author: Author;
  sessionFile: (sessionId: string) => string;
  /** With `isOver`, a run that is still open at the end of the session will not go on. */
  look: () => { sessionId: string; isOver: boolean };
}

const PROTOCOL = "ag-ui/0.0.57";
const HEADER_BYTES = 256;

/** Turns a seat's session into frames, in order and once each, wherever it or the broker is cut off. */
export class FrameWriter {
  readonly #source: Source;
  readonly #warn: Warn;
  #state: PlaneState | undefined;

  constructor(source: Source, warn: Warn) {
    this.#source = source;
    this.#warn = warn;
  }

  /** Publishes all that has not been published. After an error, calling it again is safe. Calls must not overlap. */
  async catchUp(wire: Wire): Promise<void> {
    const { folder, author, look } = this.#source;
    const channel = new EventChannel(wire, author.identity);
    this.#state ??= readState(folder);
    await channel.check(!this.#state);
    this.#state ??= { epoch: randomUUID(), storedAt: 0, progress: { threadId: look().sessionId, seq: 0 } };
    await this.#deliver(channel, true);
    while (this.#now.progress.threadId !== look().sessionId) {
      await this.#publishThread(wire, channel, true);
      // The next may be one that was open earlier, and of that only what is later than this place is new.
      this.#moveTo({ ...this.#now.progress, threadId: look().sessionId });
    }
    await this.#publishThread(wire, channel, look().isOver);
  }

  get #now(): PlaneState {
    if (!this.#state) throw new Failure("internal", "The event plane has no state.");
    return this.#state;
  }

  async #publishThread(wire: Wire, channel: EventChannel, isOver: boolean): Promise<void> {
    const { threadId, place } = this.#now.progress;
    for (const entry of entriesAfter(this.#source.sessionFile(threadId), place)) {
      const progress = { ...this.#now.progress, place: { id: entry.id, at: entry.at, offset: entry.offset } };
      const pending = this.#fitted(wire, channel, entry, progress);
      // An entry with no frame can be passed again, so passing it needs no write.
      if (pending) await this.#publish(channel, pending);
      else this.#moveTo(progress);
    }
    const { progress } = this.#now;
    if (isOver && progress.open)
      await this.#publish(
        channel,
        this.#frame(wire, channel, interruption(threadId, progress.open, Date.now()), progress),
      );
  }

  /** An entry is never split, and one that is too large must not hold up all that follow it. */
  #fitted(wire: Wire, channel: EventChannel, entry: PlacedEntry, progress: Progress): PlaneState["pending"] {
    const limit = (wire.nc.info?.max_payload ?? Infinity) - HEADER_BYTES;
    for (let maxChars = limit; maxChars >= 1; maxChars = Math.floor(maxChars / 2)) {
      const step = stepFor(progress.threadId, progress.open, entry, maxChars);
      const frame = step && this.#frame(wire, channel, step, progress);
      if (frame && Buffer.byteLength(frame.body) > limit) continue;
      if (maxChars < limit) this.#warn("A long answer was cut on the event channel, to fit the broker's max_payload.");
      return frame;
    }
    throw new Failure("message_too_large", "A frame is larger than the broker's max_payload. Raise that limit.");
  }

  #frame(
    { space }: Wire,
    channel: EventChannel,
    { runId, events, open }: Step,
    before: Progress,
  ): NonNullable<PlaneState["pending"]> {
    const [id, seq] = [randomUUID(), before.seq + 1];
    const part = {
      kind: FRAME_KIND,
      protocol: PROTOCOL,
      threadId: before.threadId,
      runId,
      epoch: this.#now.epoch,
      seq,
      events,
    };
    const from = senderOf(this.#source.author);
    const body = JSON.stringify({ id, ts: Date.now(), space: space.name, from, channel: channel.name, parts: [part] });
    return { id, body, progress: { ...before, seq, open } };
  }

  async #publish(channel: EventChannel, pending: PlaneState["pending"]): Promise<void> {
    await this.#save({ ...this.#now, pending });
    await this.#deliver(channel, false);
  }

  /** `mayBeStored` says that an earlier try, perhaps of a process that has died, had no known outcome. */
  async #deliver(channel: EventChannel, mayBeStored: boolean): Promise<void> {
    const { epoch, storedAt, progress, pending } = this.#now;
    if (!pending) return;
    const { isStored, last } = await channel.append(pending.id, pending.body, storedAt);
    // The broker forgets ids after two minutes, and then only refuses to store the frame twice.
    if (isStored || (mayBeStored && last > storedAt && (await channel.endsWith(pending.id))))
      return this.#save({ epoch, storedAt: last, progress: pending.progress });
    if (last > storedAt) {
      await this.#save({ epoch, storedAt, progress });
      throw channel.taken();
    }
    this.#warn("The broker no longer has the last frames of its event channel, so a reader may see a gap.");
    await this.#save({ ...this.#now, storedAt: last });
    await this.#deliver(channel, false);
  }

  #moveTo(progress: Progress): void {
    this.#state = { ...this.#now, progress };
  }

  async #save(state: PlaneState): Promise<void> {
    await saveState(this.#source.folder, state);
    this.#state = state;
  }
}
