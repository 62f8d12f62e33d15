import type { Identity } from "../../api/identity.ts";
import type { MeshAddress } from "../../api/mesh-address.ts";
import { describe, type Warn } from "../../base/errors.ts";
import { pause, within } from "../../base/time.ts";
import { Connection } from "../../mesh/connection.ts";
import { dial } from "../../mesh/dial.ts";
import { readState } from "./progress.ts";
import { EventChannel, FrameWriter, type Source } from "./writer.ts";

export interface PlaneOwner extends Source {
  address: () => Promise<MeshAddress>;
  warn: Warn;
  /** Why frames are held up, or that they no longer are. */
  setProblem: (text: string | undefined) => void;
}

// Pi tells of a message just before it saves it, and the provider request that follows should go first.
const LAG_MS = 50;
// Pi announces nothing when it saves the result of a tool.
const LOOK_AGAIN_MS = 1000;
const RETRY_MS = 2000;
// What is left of the 3 s that Cotal's manager allows for a stop.
const LAST_FRAMES_MS = 400;

/** Publishes a seat's work for Cotal's views. It has a connection of its own, so that nothing here can hold up mail. */
export class EventPlane {
  readonly #owner: PlaneOwner;
  readonly #connection: Connection;
  readonly #writer: FrameWriter;
  readonly #closing = new AbortController();
  readonly #running: Promise<void>;
  #woken = new AbortController();

  constructor(owner: PlaneOwner) {
    const { name, identity } = owner.author;
    this.#owner = owner;
    this.#connection = new Connection(owner.address, { name, actor: identity.actor });
    this.#writer = new FrameWriter(owner, owner.warn);
    this.#running = this.#run();
  }

  /** The session may have grown. */
  wake(): void {
    this.#woken.abort();
  }

  /** What does not get out now does when the seat is next launched. */
  async close(): Promise<void> {
    this.#closing.abort();
    this.wake();
    await within(LAST_FRAMES_MS, this.#running);
    await this.#connection.close();
  }

  async #run(): Promise<void> {
    const closing = this.#closing.signal;
    for (let isLast = false; !isLast;) {
      isLast = closing.aborted;
      this.#woken = new AbortController();
      const { isOver } = this.#owner.look();
      const problem = await this.#catchUp().then(() => undefined, describe);
      if (closing.aborted) continue;
      this.#owner.setProblem(problem && `Its events are not being published, but mail is not affected. ${problem}`);
      if (problem) await pause(RETRY_MS, closing);
      else await pause(isOver ? Infinity : LOOK_AGAIN_MS, this.#woken.signal);
      await pause(LAG_MS, closing);
    }
  }

  async #catchUp(): Promise<void> {
    await this.#writer.catchUp(await this.#connection.ready());
  }
}

/** For a space that requires events: throws why this agent could publish none. `folder` is its seat's, if it has had one. */
export async function requireEvents(
  address: MeshAddress,
  name: string,
  identity: Identity,
  folder?: string,
): Promise<void> {
  const wire = await dial(address, { name, actor: identity.actor });
  try {
    await new EventChannel(wire, identity).check(!(folder && readState(folder)));
  } finally {
    await wire.nc.close();
  }
}
