import { readFileSync } from "node:fs";
import { join } from "node:path";
import { type HostApi, PROTOCOL } from "../api/calls.ts";
import { isActive } from "../api/seat-record.ts";
import type { SeatStatus } from "../api/status.ts";
import { LINK_VERSION } from "../api/takeover.ts";
import { digest } from "../base/digest.ts";
import { hasCode } from "../base/errors.ts";
import { ifPresent, replaceFile } from "../base/files.ts";
import { builtFile } from "../base/package-files.ts";
import { within } from "../base/time.ts";
import type { Home } from "../config/home.ts";
import { refuseIfExported } from "../seat/exported.ts";
import { removeIfUnreadable } from "../seat/name-claim.ts";
import { refreshPersona } from "../supervisor/policies/persona.ts";
import type { Supervisor } from "../supervisor/supervisor.ts";
import { installedBuild } from "./build.ts";

export function hostApi(supervisor: Supervisor, down: HostApi["down"]): HostApi {
  const hello = { protocol: PROTOCOL, pid: process.pid, build: installedBuild(), link: LINK_VERSION };
  return {
    hello: async () => hello,
    down,
    status: async ({ id }) => {
      if (id === undefined) await supervisor.adopt();
      const seats = id === undefined ? supervisor.seats() : [await supervisor.require(id)];
      await Promise.all(
        seats.flatMap((seat) => [seat.send({ type: "countMail" }), seat.send({ type: "lookAtWorktree" })]),
      );
      return { seats: seats.map((seat) => seat.status().shown), problems: supervisor.problems };
    },
    retire: (request) => retire(supervisor, request),
    restart: async ({ id, options, caller }) => {
      const seat = await supervisor.require(id);
      // Nobody follows the persona of a seat at rest.
      if (!isActive(seat.status().record)) await refreshPersona(seat);
      await seat.send({ type: "restart", options, isOwn: caller === id });
      return seat.status().shown;
    },
    pause: async ({ id, now, reason, caller }) => {
      const seat = await supervisor.require(id);
      await seat.send({ type: "pause", when: now ? "now" : "afterTurn", reason, isOwn: caller === id });
      return seat.status().shown;
    },
    resume: async ({ id, force }) => {
      const seat = await supervisor.require(id);
      if (!isActive(seat.status().record)) await refreshPersona(seat);
      await seat.send({ type: "resume", by: "person", force });
      return seat.status().shown;
    },
    lend: async ({ id }) => {
      const seat = await supervisor.require(id);
      refuseIfExported(seat.status().record);
      // A halt would give up a seat that is in its first start.
      await seat.send({ type: "settle" });
      const reason = "A person has its session open in Pi. It resumes when they quit.";
      await seat.send({ type: "halt", goal: "stop", when: "afterTurn", by: "visit", reason, paused: true });
    },
    prompt: async ({ id, text }) => (await supervisor.require(id)).send({ type: "prompt", text }),
    abort: async ({ id }) => (await supervisor.require(id)).send({ type: "abort" }),
    answer: async ({ id, ...answer }) => (await supervisor.require(id)).send({ type: "answer", ...answer }),
    readers: ({ messageId, waitMs }) => readersOf(supervisor, messageId, waitMs),
  };
}

/** Seats load a copy, so that an upgrade never pairs a running supervisor with a newer extension. */
export function installExtension(home: Home): string {
  const code = readFileSync(builtFile("managed.mjs"), "utf8");
  const path = join(home.root, "extensions", `cotal-${digest(code)}.mjs`);
  if (ifPresent(() => readFileSync(path, "utf8")) !== code) replaceFile(path, code);
  return path;
}

async function retire(
  supervisor: Supervisor,
  { id, drain, purge, reason, caller }: Parameters<HostApi["retire"]>[0],
): Promise<SeatStatus | undefined> {
  const found = await supervisor
    .find(id)
    .catch((error: unknown) => (hasCode(error, "damaged_record") ? undefined : Promise.reject(error)));
  if (!found && purge && (await removeIfUnreadable(supervisor.home, id))) {
    supervisor.journal.erase(id);
    return undefined;
  }
  const seat = found ?? (await supervisor.require(id));
  const [goal, when] = [purge ? "purge" : "retire", drain ? "afterTurn" : "now"] as const;
  await seat.send({
    type: "halt",
    goal,
    when,
    by: "person",
    reason: reason ?? (caller ? "Retired by an agent." : "Retired by a person."),
    isOwn: caller === id,
  });
  return seat.status().shown;
}

async function readersOf(supervisor: Supervisor, messageId: string, waitMs: number): Promise<string[]> {
  const readers = async (): Promise<string[]> => {
    const seats = supervisor.seats();
    const haveRead = await Promise.all(seats.map((seat) => seat.send({ type: "hasRead", messageId })));
    return seats.flatMap((seat, index) => (haveRead[index] ? seat.status().record.settings.spec.name : []));
  };
  const next = Promise.withResolvers<string[]>();
  const stopListening = supervisor.listen(({ type, data }, seat) => {
    if (type === "mail.read" && data.ids.includes(messageId)) next.resolve([seat.status().record.settings.spec.name]);
  });
  try {
    const earlier = await readers();
    return earlier.length > 0 ? earlier : ((await within(waitMs, next.promise)) ?? []);
  } finally {
    stopListening();
  }
}
