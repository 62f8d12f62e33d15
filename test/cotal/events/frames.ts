import { verifyEvents } from "@ag-ui/client";
import { type BaseEvent, EventSchemas } from "@ag-ui/core";
import { from, lastValueFrom, toArray } from "rxjs";
import { expect } from "vitest";
import type { BarePeer } from "../../support/bare-peer.ts";

export interface Frame {
  threadId: string;
  runId: string;
  epoch: string;
  seq: number;
  events: ({ type: string } & Record<string, unknown>)[];
}

/** What the broker has stored on an agent's event channel. */
export async function storedFrames({ jsm }: BarePeer, principal: string) {
  const channel = `events.${principal}`;
  const frames: Frame[] = [];
  const { state } = await jsm.streams.info("CHAT_main");
  for (let seq = Math.max(state.first_seq, 1); seq <= state.last_seq; seq++) {
    const stored = await jsm.streams.getMessage("CHAT_main", { seq });
    if (stored?.subject !== `cotal.main.chat.${principal}.${channel}`) continue;
    const envelope = stored.json<{ parts: Frame[] }>();
    const parts = [{ kind: "ag-ui.frame", protocol: "ag-ui/0.0.57" }];
    expect(envelope).toMatchObject({ id: stored.header.get("Nats-Msg-Id"), from: { id: principal }, channel, parts });
    frames.push(...envelope.parts);
  }
  return frames;
}

/** Checks events with AG-UI's own schemas and order verifier. The verifier takes nothing after an error, so it starts anew there. */
export async function verified(events: Frame["events"]) {
  const streams: BaseEvent[][] = [[]];
  for (const event of events) {
    const parsed = EventSchemas.parse(event);
    expect(parsed).toEqual(event);
    streams.at(-1)!.push(parsed);
    if (event.type === "RUN_ERROR") streams.push([]);
  }
  for (const stream of streams) await lastValueFrom(from(stream).pipe(verifyEvents(false), toArray()));
  return events;
}

/** The events of a whole channel, which must have one writer and no gap. */
export async function verifiedChannel(peer: BarePeer, principal: string) {
  const frames = await storedFrames(peer, principal);
  expect(frames.map(({ seq, epoch }) => [seq, epoch])).toEqual(frames.map((_, index) => [index + 1, frames[0]!.epoch]));
  return verified(frames.flatMap(({ events }) => events));
}

export function textsIn(events: Frame["events"]) {
  return events.flatMap(({ delta }) => delta ?? []);
}
