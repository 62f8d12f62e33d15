import type { ModelRequest, Move } from "../../src/terminal/demo/scripted-model.ts";
import type { Desk } from "../mail/desk.ts";
import { contextOf } from "../support/world.ts";

export const QUICK_RETRIES = ["--retry-delay", "30ms", "--restart-delay", "10ms"];
export const SETTINGS = { retry: { maxRetries: 1, baseDelayMs: 10 }, compaction: { keepRecentTokens: 200 } };
export const REFUSAL: Move = { status: 400, error: "Output blocked by content filtering policy" };

export function refusing(text: string) {
  return (request: ModelRequest) => contextOf(request).includes(text) && REFUSAL;
}

/** 0.79 counts no custom messages when it chooses what to keep, so the bulk is the model's own. */
export async function growHistory(desk: Desk) {
  for (let turn = 0; turn < 2; turn++) {
    desk.rig.moves.push({ say: "Many words. ".repeat(200) });
    await desk.flush();
  }
  desk.rig.reset();
}

/** Sends the texts while the model is busy, so that they reach it as one batch. */
export async function sendAsBatch(desk: Desk, texts: string[]) {
  const answer = desk.rig.hold();
  await desk.dm("Keep busy.");
  await desk.rig.request(0);
  const ids: string[] = [];
  for (const text of texts) ids.push(await desk.dm(text));
  await desk.until(({ queued }) => queued === texts.length + 1);
  answer();
  return ids;
}

/** The ids that the session says were read. */
export function readIn(session: string) {
  return session
    .split("\n")
    .filter((line) => line.includes('"cotal-commit"'))
    .flatMap((line): string[] => JSON.parse(line).data.ids);
}
