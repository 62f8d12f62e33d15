import { stateOf } from "../../src/api/task-record.ts";
import { readTasks } from "../../src/tasks/queries.ts";
import type { BarePeer } from "../support/bare-peer.ts";
import type { Machine } from "./hosts-machine.ts";

interface Told {
  id: string;
  replyTo?: string;
  from: { name: string };
  parts: { outcome?: string }[];
}

/** Every outcome that the broker has stored for the sender. It has no inbox, so none of them is ever trimmed. */
export class Outcomes {
  readonly byTask = new Map<string, { id: string; seat: string; state: string; at: number }[]>();
  readonly #peer: BarePeer;
  #last = 0;

  constructor(peer: BarePeer) {
    this.#peer = peer;
  }

  /** Reads from the stream's leader with no consumer, so that the count does not depend on what it is to check. */
  async catchUp() {
    const { jsm, nc, id: me } = this.#peer;
    const { last_seq: last } = (await jsm.streams.info("DM_main")).state;
    while (this.#last < last) {
      const request = JSON.stringify({ seq: this.#last + 1, next_by_subj: `cotal.main.inst.${me}.>` });
      const { message, error } = (await nc.request("$JS.API.STREAM.MSG.GET.DM_main", request, { timeout: 5000 })).json<{
        message?: { seq: number; data: string; time: string };
        error?: { code: number; description: string };
      }>();
      if (error?.code === 404) return;
      if (!message) throw new Error(error?.description);
      this.#last = message.seq;
      const { id, replyTo = "", from, parts }: Told = JSON.parse(Buffer.from(message.data, "base64").toString());
      const state = parts.find(({ outcome }) => outcome)?.outcome;
      const outcome = state ? [{ id, seat: from.name, state, at: Date.parse(message.time) }] : [];
      if (state) this.byTask.set(replyTo, [...(this.byTask.get(replyTo) ?? []), ...outcome]);
    }
  }
}

/** The hosts whose own store says that a task is done, and how many tasks are still open in any store. */
export function readHomes(machines: Machine[], jobs: string[]) {
  const doneOn = new Map<string, string[]>();
  const open: string[] = [];
  for (const { name, world } of machines) {
    for (const job of jobs) {
      const task = readTasks(world.home, (store) => store.get(job));
      const [state, holder] = task ? [stateOf(task).state, task.holder] : [""];
      if (["queued", "working", "asking"].includes(state)) open.push(`${job} is ${state} on ${name}`);
      // A seat that moves takes its history along, so a seat counts once.
      if (state === "done") doneOn.set(job, [...new Set([...(doneOn.get(job) ?? []), holder?.name ?? name])]);
    }
  }
  return { doneOn, open };
}
