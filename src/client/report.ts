import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, resolve } from "node:path";
import * as v from "valibot";
import { checked, Text } from "../api/grammar.ts";
import type { HostApi } from "../api/calls.ts";
import type { Report } from "../api/report.ts";
import { describe } from "../base/errors.ts";
import { PRIVATE_FILE } from "../base/files.ts";
import { within } from "../base/time.ts";
import { lossNotices } from "../daemon/broker-store.ts";
import { seatIds, storedStatus } from "../local/stored-seats.ts";
import { unsentNotifications } from "../notify/outbox.ts";
import { gatherReport, type Roll } from "../report/gather.ts";
import { withSeats } from "../seat/seat-of-task.ts";
import type { Context } from "./context.ts";
import { momentOf } from "./options.ts";
import { ask, collectedUnread } from "./status.ts";
import type { ReportOptions } from "./types.ts";
import { sortedNaturally } from "../base/order.ts";

type Answer = Awaited<ReturnType<HostApi["status"]>>;

const PATIENCE_MS = 10_000;

export async function report(context: Context, options: ReportOptions = {}): Promise<Report> {
  const since = momentOf(options.since);
  const file = checked(v.optional(Text), options.html, "html");
  const gathered = gatherReport(context.home, await callRoll(context), since);
  if (file === undefined) return gathered;
  const html = resolve(context.cwd, file);
  const { reportPage } = await import("../report/page.ts");
  mkdirSync(dirname(html), { recursive: true });
  writeFileSync(html, reportPage(context.home, gathered), PRIVATE_FILE);
  return { ...gathered, html };
}

/** Asks the processes that run, and reads the records of the other seats. It starts nothing. */
async function callRoll({ home, hosts }: Context): Promise<Roll> {
  const askAll = async (): Promise<Answer[]> => {
    const { daemon, foreground } = await hosts.ofAnyVersion();
    return Promise.all([...foreground, ...(daemon ? [daemon] : [])].map((host) => ask(home, host)));
  };
  const failed = (why: string): Answer[] => [{ seats: [], problems: [`The supervisor did not answer. ${why}`] }];
  const answers =
    (await within(PATIENCE_MS, askAll()).catch((error: unknown) => failed(describe(error)))) ??
    failed(`It was given ${PATIENCE_MS / 1000} s.`);
  const live = new Map(answers.flatMap(({ seats }) => seats).map((seat) => [seat.id, seat]));
  const stored = storedStatus(
    home,
    seatIds(home).filter((id) => !live.has(id)),
  );
  return {
    seats: sortedNaturally([...live.values(), ...stored.seats], ({ name, id }) => `${name}\0${id}`),
    unsupervised: new Set(
      stored.seats.flatMap(({ id, state }) => (state === "stopped" || state === "retired" ? [] : id)),
    ),
    withSeats: (needs) => withSeats(home, needs),
    unreadMail: answers.reduce((sum, { operatorMail = 0 }) => sum + operatorMail, await collectedUnread(home)),
    problems: [
      ...new Set([...answers, stored].flatMap(({ problems }) => problems)),
      ...lossNotices(home),
      ...unsentNotifications(home),
    ],
  };
}
