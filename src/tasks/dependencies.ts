// What a task that waits for others does, as pure decisions. The store tells it what has become of them.
import type { Stage, TaskRecord } from "../api/task-record.ts";
import { nameOf } from "../api/task.ts";
import { clip } from "../base/text.ts";

/** A task that it waits for is done, is no longer needed, or has been sent again `as` another. */
export type BlockerEvent =
  { type: "blockerDone" | "blockerWaived"; id: string } | { type: "blockerRetried"; id: string; as: string };

const MAX_ANSWER_CHARS = 2000;
const MAX_ANSWERS = 20;

/** Gives the task after the event, which is `queued` once it waits for nothing more. */
export function afterBlocker(task: TaskRecord, event: BlockerEvent): TaskRecord | undefined {
  const { stage, after = [] } = task;
  if (stage.name !== "blocked" || !stage.waitsFor.includes(event.id)) return undefined;
  const successor = event.type === "blockerRetried" ? [event.as] : [];
  const replaced = (ids: string[]): string[] => [...new Set(ids.flatMap((id) => (id === event.id ? successor : id)))];
  const waitsFor = replaced(stage.waitsFor);
  const next: Stage = waitsFor.length > 0 ? { ...stage, waitsFor } : { name: "queued" };
  return { ...task, stage: next, after: event.type === "blockerDone" ? after : replaced(after) };
}

/** What its holder reads: its own text, and the answers of the tasks that it waited for. */
export function requestText({ text }: TaskRecord, earlier: readonly TaskRecord[]): string {
  if (earlier.length === 0) return text;
  const told = earlier.slice(-MAX_ANSWERS).map(({ id, key, text: asked, answer }) => {
    const title = clip(asked.trim().split("\n", 1)[0] ?? "", 100);
    return `- ${nameOf({ id, key })} (${title}): ${clip(answer ?? "", MAX_ANSWER_CHARS).replaceAll("\n", "\n  ")}`;
  });
  const more = earlier.length > told.length ? [`- and ${earlier.length - told.length} more`] : [];
  return [text, "", "This task waited for these, which are done. Their answers:", ...told, ...more].join("\n");
}
