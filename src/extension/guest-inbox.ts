import { mkdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import type { ConsumerInfo } from "@nats-io/jetstream";
import * as v from "valibot";
import { Identity } from "../api/identity.ts";
import { describe, type Warn } from "../base/errors.ts";
import { ifPresent, PRIVATE_FILE, PRIVATE_FOLDER } from "../base/files.ts";
import type { Wire } from "../mesh/dial.ts";
import { bindPassingInbox, deleteInbox, findInbox, type InboxPlace, placeOf } from "../mesh/topology.ts";

const SavedInbox = v.object({ version: v.literal(1), at: v.string(), seq: v.number() });

/**
 * The inbox of a Pi that nobody supervises, and that may never come back. Its consumer ends with it, so its place in the
 * stream is kept in a file, and a session that is reopened goes on from there.
 */
export class GuestInbox {
  readonly #identity: Identity;
  readonly #path: string;
  readonly #warn: Warn;
  #place: InboxPlace | undefined;
  #isSaved = false;

  constructor(identity: Identity, path: string, warn: Warn) {
    this.#identity = identity;
    this.#path = path;
    this.#warn = warn;
    try {
      this.#place = ifPresent(() => v.parse(SavedInbox, JSON.parse(readFileSync(path, "utf8"))));
    } catch (error) {
      warn(`${path} cannot be read, so DMs that came while this session was closed may be missed: ${describe(error)}`);
    }
  }

  async bind(wire: Wire): Promise<ConsumerInfo> {
    const info = await bindPassingInbox(wire, this.#identity, this.#place);
    if (!wire.authenticated) this.#remember(info);
    return info;
  }

  /** Notes what has been acknowledged, for the case that this process is killed. */
  async catchUp(wire: Wire): Promise<void> {
    const info = wire.authenticated ? undefined : await findInbox(wire, this.#identity);
    if (info) this.#remember(info);
  }

  /** Without a saved place the consumer stays until it expires, since it alone then knows what is unread. */
  async leave(wire: Wire, mayReturn: boolean): Promise<void> {
    if (wire.authenticated) return;
    if (mayReturn) await this.catchUp(wire);
    else if (this.#isSaved) rmSync(this.#path, { force: true });
    if (this.#isSaved || !mayReturn) await deleteInbox(wire, this.#identity);
  }

  #remember(info: ConsumerInfo): void {
    const place = placeOf(info);
    if (this.#isSaved && place.seq === this.#place?.seq && place.at === this.#place.at) return;
    const isFirstTry = this.#isSaved || !this.#place;
    this.#place = place;
    try {
      mkdirSync(dirname(this.#path), PRIVATE_FOLDER);
      writeFileSync(`${this.#path}.new`, JSON.stringify({ version: 1, ...place }), { ...PRIVATE_FILE, flush: true });
      renameSync(`${this.#path}.new`, this.#path);
      this.#isSaved = true;
    } catch (error) {
      this.#isSaved = false;
      if (isFirstTry) this.#warn(`DMs that come while this session is closed may be missed: ${describe(error)}`);
    }
  }
}
