// The calls that start and stop seats, and those about a whole team or home.
import { type DaemonApi, type DownRequest, type Handlers, HOME_CALLS } from "../api/calls.ts";
import { commandLine } from "../api/command-line.ts";
import { isActive, needsDaemon } from "../api/seat-record.ts";
import { isSamePath } from "../base/files.ts";
import { startTimer } from "../base/time.ts";
import { seatsIn } from "../seat/project.ts";
import type { Halt, Seat } from "../seat/seat.ts";
import { LocalBroker } from "./broker/local-broker.ts";
import { ForegroundSeats } from "./foreground.ts";
import { homeStatus } from "./home-status.ts";
import { logFailure } from "./log.ts";
import { MoveService } from "./move/service.ts";
import { Operator } from "./operator/operator.ts";
import { Supervisor } from "./supervisor.ts";
import { resumeStopped, syncTeam } from "./team-sync.ts";

interface Parts {
  supervisor: Supervisor;
  broker: LocalBroker;
  operator: Operator;
  moves: MoveService;
  foreground: ForegroundSeats;
}

export function homeCalls(parts: Parts): Handlers<typeof HOME_CALLS> {
  const { supervisor, foreground } = parts;
  return {
    status: ({ id, folder }) => status(parts, id, folder),
    untilIdle: ({ folder }, hungUp) => supervisor.untilIdle(hungUp, folder),
    spawn: async (request) => (await supervisor.start(request)).status().shown,
    spawnInForeground: async ({ request, pid }, hungUp) =>
      (await foreground.spawn(request, pid, hungUp)).status().shown,
    hold: async ({ id }, hungUp) => {
      const seat = supervisor.find(id);
      if (seat) await foreground.hold(seat, hungUp);
      return seat?.status().shown;
    },
    letGo: (_, hungUp) => foreground.letGo(hungUp),
    up: async ({ team, resume, flags }) => [
      ...(team ? await syncTeam(supervisor, team, flags) : []),
      ...(await resumeStopped(supervisor, resume)),
    ],
    downTeam: ({ team, ...request }) => {
      const seats = (): Seat[] =>
        supervisor.seats().filter((seat) => {
          const { record } = seat.status();
          return needsDaemon(record) && isSamePath(record.settings.spec.team, team);
        });
      return bringDown(seats, request, commandLine("down"), () => Promise.resolve());
    },
  };
}

async function status(
  { supervisor, broker, operator, moves }: Parts,
  id: string | undefined,
  folder: string | undefined,
): ReturnType<DaemonApi["status"]> {
  const seats = id === undefined ? supervisor.seats() : [supervisor.require(id)];
  const project = supervisor.projectAt(folder);
  const [brokerProblems] = await Promise.all([
    broker.problems(),
    operator.catchUp(),
    ...seatsIn(project, seats).flatMap((seat) => [
      seat.send({ type: "countMail" }),
      seat.send({ type: "lookAtWorktree" }),
    ]),
  ]);
  const problems = [...supervisor.problems, ...brokerProblems, ...moves.problems];
  return homeStatus(
    supervisor.home,
    seats.map((seat) => seat.status().shown),
    problems,
    { id, project },
  );
}

/**
 * Halts seats for `down`, does `then` once all are at rest, and gives the names of those that were active. The seat
 * whose agent asks is not waited for, since its turn waits for the answer. A seat that is made during a drain is drained too.
 */
export async function bringDown(
  running: () => Seat[],
  { drain, caller }: DownRequest = {},
  cause: string,
  then: () => Promise<void>,
): Promise<string[]> {
  const seats = running();
  const records = seats.map((seat) => seat.status().record);
  const halt = (seat: Seat, when: Halt["when"]): Promise<void> =>
    seat.send({ type: "halt", by: "down", when, ...haltForDown(seat, cause) });
  const cutOff = drain?.timeoutMs
    ? startTimer(drain.timeoutMs, () => seats.forEach((seat) => void halt(seat, "now").catch(logFailure)))
    : undefined;
  const halts = seats.map((seat) => halt(seat, drain || seat.id === caller ? "afterTurn" : "now"));
  const drainNewcomers = async (): Promise<void> => {
    const newcomers = drain ? running().filter((seat) => !seats.includes(seat)) : [];
    if (newcomers.length === 0) return;
    seats.push(...newcomers);
    await Promise.all(newcomers.map((seat) => halt(seat, cutOff?.leftMs() === 0 ? "now" : "afterTurn")));
    return drainNewcomers();
  };
  const done = Promise.all(halts)
    .then(drainNewcomers)
    .finally(() => cutOff?.cancel())
    .then(then);
  const own = seats.findIndex(({ id }) => id === caller);
  if (own === -1) await done;
  else {
    done.catch(logFailure);
    await Promise.all([seats[own]?.send({ type: "settle" }), ...(drain ? [] : halts.toSpliced(own, 1))]);
  }
  return records.flatMap((record) => (isActive(record) ? record.settings.spec.name : []));
}

/** A foreground seat ends with its command, so it is retired. */
function haltForDown(seat: Seat, cause: string): Pick<Halt, "goal" | "reason" | "fix"> {
  const { foreground, settings } = seat.status().record;
  const { team } = settings.spec;
  if (foreground) return { goal: "retire", reason: `Stopped by ${cause}.` };
  return {
    goal: "stop",
    reason: `Stopped by ${cause}.`,
    fix: { lead: "Resume it with:", command: "up", args: team ? [team] : [] },
  };
}
