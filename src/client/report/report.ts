import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, resolve } from "node:path";
import type { CheckedOf } from "../../api/commands.ts";
import type { Report } from "../../api/report.ts";
import type { HomeStatus } from "../../api/status.ts";
import { describe } from "../../base/errors.ts";
import { PRIVATE_FILE } from "../../base/files.ts";
import { masked } from "../../base/masking.ts";
import { within } from "../../base/time.ts";
import { unsentNotifications } from "../../daemon/notify/notifications.ts";
import { projectHere, seatsIn } from "../../seat/project.ts";
import { withSeats } from "../../seat/store.ts";
import type { Project } from "../../tasks/rows.ts";
import type { Context } from "../daemon-client.ts";
import { storedStatus } from "../stored-seats.ts";
import { withBranches } from "./branches.ts";
import { gatherReport, type SeatsNow } from "./gather.ts";

const PATIENCE_MS = 10_000;

export async function report(
  context: Context,
  { since, html: file, everywhere, limit = Infinity }: CheckedOf<"report"> = {},
): Promise<Report> {
  await context.daemon.catchUp();
  const current = await seatsNow(context, projectHere(context, everywhere));
  const gathered = await withBranches(
    context,
    gatherReport(context.home, current, since, Date.now(), limit),
    current.project,
  );
  if (file === undefined) return gathered;
  const html = resolve(context.cwd, file);
  const { diffsFor, reportPage } = await import("./page.ts");
  mkdirSync(dirname(html), { recursive: true });
  writeFileSync(html, reportPage(context.home, masked(gathered), await diffsFor(context, gathered)), PRIVATE_FILE);
  return { ...gathered, html };
}

/** Asks the daemon if one runs, and otherwise reads the records. It starts nothing. */
async function seatsNow({ home, daemon }: Context, project: Project | undefined): Promise<SeatsNow> {
  const ask = async (): Promise<Omit<HomeStatus, "supervisor"> | ""> =>
    (await (await daemon.running())?.api.status({})) ?? "";
  const answer = (await within(PATIENCE_MS, ask()).catch(describe)) ?? `It was given ${PATIENCE_MS / 1000} s.`;
  const isLive = typeof answer !== "string";
  const { seats, unreadMail, problems } = isLive ? answer : storedStatus(home);
  const silence = !isLive && answer ? [`The daemon did not answer. ${answer}`] : [];
  return {
    seats,
    project,
    unsupervised: new Set(
      seatsIn(project, seats).flatMap(({ id, state }) =>
        isLive || state === "stopped" || state === "retired" ? [] : id,
      ),
    ),
    withSeats: (needs) => withSeats(home, needs),
    unreadMail,
    problems: [...silence, ...problems, ...unsentNotifications(home)],
  };
}
