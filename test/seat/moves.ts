// Events for a seat's machine, and a way to play them.
import type { Halt, MachineEvent } from "../../src/seat/machine/types.ts";
import { fault, settingsOf, Simulation } from "./simulation.ts";

export type Move = MachineEvent | "complete" | "settle";
export const SLEEPER = { "sleep-after": 1 };
export const OPEN: MachineEvent = { type: "turn", turn: "open" };
export const halt = (goal: Halt["goal"], more: Partial<Halt> = {}): MachineEvent => ({
  type: "halt",
  goal,
  when: "now",
  by: "person",
  reason: "Asked.",
  ...more,
});
export const restart = (model = "a", more = {}): MachineEvent => ({
  type: "restart",
  settings: settingsOf(model),
  ...more,
});
export const change = (model: string, limits = {}): MachineEvent => ({
  type: "change",
  by: "team",
  settings: settingsOf(model, limits),
});

/** Plays the moves on a seat that is idle. */
export function play(moves: Move[], limits = {}) {
  const seat = new Simulation(settingsOf("a", limits)).settle();
  for (const move of moves) {
    if (typeof move === "string") seat[move]();
    else seat.command(move);
  }
  return seat;
}
export const inBackoff: Move[] = [fault("crash"), "settle", fault("crash"), "complete"];
export const asleep: Move[] = [{ type: "sleep" }, "settle"];
