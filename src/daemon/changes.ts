import { Topic } from "../api/calls.ts";
import { within } from "../base/time.ts";

// A caller that waits looks again this often in any case.
const LOOK_ANYWAY_MS = 5000;

/** The one way to wait for the daemon: a caller says what it has seen, and is answered when there is more. */
export class Changes {
  readonly #topics: Record<Topic, { count: number; next: PromiseWithResolvers<void> }> = {
    tasks: { count: 0, next: Promise.withResolvers() },
    log: { count: 0, next: Promise.withResolvers() },
  };

  announce(name: Topic): void {
    const topic = this.#topics[name];
    topic.count++;
    topic.next.resolve();
    topic.next = Promise.withResolvers();
  }

  async after(name: Topic, seen: number | undefined): Promise<number> {
    const topic = this.#topics[name];
    if (topic.count === seen) await within(LOOK_ANYWAY_MS, topic.next.promise);
    return topic.count;
  }
}
