import { describe } from "../base/errors.ts";
import { pause } from "../base/time.ts";
import { requestTake } from "./delivery-daemon.ts";
import type { Wire } from "./dial.ts";
import type { Message } from "./envelope.ts";
import { type Lease, readHandle, VERDICTS } from "./lease.ts";
import type { Author } from "./publish.ts";
import { streamName } from "./subjects.ts";

const RETRY_MS = 10_000;
const CHECK_MS = 250;
const FINAL_REFUSALS = ["cancelled", "taken", "gone", "mismatch"];

/** On an authenticated mesh the delivery daemon decides who gets a role request, so that its sender can cancel it. */
export class RoleTakes {
  /** Why a request is being held unseen. */
  problem: string | undefined;
  readonly #author: Author;
  #epoch = "";

  constructor(author: Author) {
    this.#author = author;
  }

  async readEpoch({ jsm, space }: Wire): Promise<boolean> {
    const before = this.#epoch;
    this.#epoch = (await jsm.streams.info(streamName(space, "TASK"))).created;
    return this.#epoch !== before;
  }

  async admit(wire: Wire, { id }: Message, lease: Lease, wanted: () => boolean): Promise<boolean> {
    const { seq, count } = readHandle(lease);
    for (let nextTry = 0; wanted(); await pause(CHECK_MS)) {
      wire.nc.publish(lease.handle, VERDICTS.renew);
      if (Date.now() < nextTry) continue;
      const answer = await requestTake(wire, this.#author, { seq, id, count, epoch: this.#epoch }).catch(describe);
      const decided = answer === "granted" || FINAL_REFUSALS.includes(answer);
      this.problem = decided ? undefined : `A role request is held unseen: ${answer}.`;
      if (answer === "mismatch" && (await this.readEpoch(wire))) break;
      if (decided) return answer === "granted";
      nextTry = Date.now() + RETRY_MS;
    }
    this.problem = undefined;
    if (!wire.nc.isClosed()) wire.nc.publish(lease.handle, VERDICTS.giveBack);
    return false;
  }
}
