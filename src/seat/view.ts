import { destination } from "./machine.ts";
import type { Seat } from "./seat.ts";
import { type LiveFacts, type SeatState, type SeatStatus, statusOf } from "./status.ts";

export function viewSeat(seat: Seat): SeatStatus {
  const {
    life,
    run,
    record,
    post: { mailbox },
  } = seat;
  const activity = life.phase === "running" ? run?.activity : undefined;
  const tool = activity && run?.signs.tools[0];
  const meshProblem = mailbox?.peer.problem;
  const facts: LiveFacts = {
    state: stateOf(seat),
    reason:
      activity?.reason ??
      life.reason ??
      (meshProblem && life.phase !== "starting" ? `Disconnected. ${meshProblem}` : undefined),
    condition: activity?.condition?.code,
    warnings: [...seat.warnings.values(), seat.writer.problem, mailbox?.warning].flatMap((warning) => warning ?? []),
    pid: run?.pi.pid,
    connected: mailbox !== undefined && !meshProblem,
    tool: tool && { name: tool.name, since: Date.now() - (performance.now() - tool.since) },
    dialog: activity && run?.dialogs[0],
    queue: seat.post.queue,
    inFlight: mailbox ? [...mailbox.inFlight] : record.suspects,
  };
  return statusOf(seat.host.home, record, facts);
}

/** A seat is not called stopped, retired or asleep until its processes are gone. */
function stateOf({ life, run }: Seat): SeatState {
  if (life.phase === "running") return run?.hasReported ? run.activity.status : "starting";
  if (life.phase !== "ending") return life.phase;
  if (destination(life) === "running") return life.goal.to === "backoff" ? "backoff" : "starting";
  return life.goal.to === "asleep" ? "idle" : "working";
}
