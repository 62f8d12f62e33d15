import * as v from "valibot";
import { SeatState } from "./status.ts";
import { TaskState } from "./task.ts";

/** What a host tells the mesh of one seat. Its texts are masked and short. */
export const SeatSummary = v.object({
  name: v.string(),
  principal: v.string(),
  role: v.nullable(v.string()),
  state: SeatState,
  reason: v.nullable(v.string()),
  needsPerson: v.boolean(),
  task: v.nullable(v.object({ id: v.string(), state: TaskState, from: v.string(), text: v.string() })),
  costUsd: v.number(),
});
export type SeatSummary = v.InferOutput<typeof SeatSummary>;

/** A seat in `status --mesh --json`. The roster tells neither its task nor its cost. */
export interface MeshSeat extends Omit<SeatSummary, "costUsd"> {
  costUsd: number | null;
  host: string | null;
  /** The folder of its home on that host. */
  home: string | null;
  /** When its host was last heard from, as an ISO time by the reader's clock. */
  lastHeardAt: string | null;
  /** Its host is silent, so the rest is only what was last known. */
  isHostAway: boolean;
}

/** What `status --mesh --json` prints. */
export interface MeshStatus {
  mesh: string;
  /** `roster` is the fallback where the mesh's rights forbid the summaries, and `notice` then says so. */
  source: "summaries" | "roster" | "home";
  notice?: string;
  seats: MeshSeat[];
  problems: string[];
}
