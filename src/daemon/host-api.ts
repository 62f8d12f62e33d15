import { readFileSync } from "node:fs";
import { join } from "node:path";
import { writeFileSync } from "atomically";
import { digest } from "../base/digest.ts";
import { ifPresent, PRIVATE_FILE } from "../base/files.ts";
import type { Home } from "../config/home.ts";
import { builtFile } from "../base/package-files.ts";
import { refreshPersona } from "../supervisor/policies/persona.ts";
import { abortSeat, answerDialog, promptSeat, restartSeat, retireSeat } from "../seat/commands.ts";
import { isActive } from "../seat/record.ts";
import { viewSeat } from "../seat/view.ts";
import type { Supervisor } from "../supervisor/supervisor.ts";
import { type HostApi, PROTOCOL } from "./protocol.ts";

export function hostApi(supervisor: Supervisor, down: HostApi["down"]): HostApi {
  return {
    hello: () => ({ protocol: PROTOCOL, pid: process.pid }),
    down,
    status: async ({ id }) => {
      await supervisor.adopt();
      const seats = id === undefined ? supervisor.seats() : [await supervisor.require(id)];
      await Promise.all(seats.map(({ post }) => post.refreshQueue()));
      return { seats: seats.map(viewSeat), problems: [...supervisor.problems] };
    },
    retire: async (id, { drain, purge }) => {
      const seat = await supervisor.require(id);
      await retireSeat(seat, drain);
      const status = viewSeat(seat);
      if (purge) await supervisor.remove(seat);
      return status;
    },
    restart: async (id, options) => {
      const seat = await supervisor.require(id);
      if (!isActive(seat.record)) await refreshPersona(seat);
      await restartSeat(seat, options);
      return viewSeat(seat);
    },
    prompt: async (id, text) => promptSeat(await supervisor.require(id), text),
    abort: async (id) => abortSeat(await supervisor.require(id)),
    answer: async (id, answer) => answerDialog(await supervisor.require(id), answer),
    committers: (messageId) =>
      supervisor.seats().flatMap(({ post, record }) => (post.hasCommitted(messageId) ? record.spec.name : [])),
  };
}

/** Seats load a copy, so that an upgrade never pairs a running supervisor with a newer extension. */
export function installExtension(home: Home): string {
  const code = readFileSync(builtFile("managed.mjs"), "utf8");
  const path = join(home.root, "extensions", `cotal-${digest(code)}.mjs`);
  if (ifPresent(() => readFileSync(path, "utf8")) !== code) writeFileSync(path, code, PRIVATE_FILE);
  return path;
}
