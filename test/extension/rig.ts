import { existsSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import type { ModelRequest, Move } from "../../src/terminal/demo/scripted-model.ts";
import { until } from "../support/until.ts";
import type { World } from "../support/world.ts";

/** The scripted model as a queue of moves, and the switches of `rig-extension.js`. */
export class Rig {
  readonly world: World;
  moves: (Move | Promise<Move>)[] = [];
  summaries: (Move | Promise<Move>)[] = [];
  /** Has the first say on each request, to play a provider that reacts to what it is sent. */
  rule: ((request: ModelRequest) => Move | false) | undefined;
  #from = 0;

  constructor(world: World) {
    this.world = world;
    world.write("../agent/extensions/rig.js", readFileSync(join(import.meta.dirname, "rig-extension.js")));
    world.script = (request) =>
      this.rule?.(request) || ((isSummary(request) ? this.summaries : this.moves).shift() ?? { say: "Done." });
    this.reset();
  }

  /** Forgets what an earlier case left. */
  reset() {
    this.moves = [];
    this.summaries = [];
    this.rule = undefined;
    this.#from = this.world.requests.length;
    rmSync(join(this.world.dir, "flags"), { recursive: true, force: true });
    this.set("events");
  }

  /** This case's requests, without those for a summary. */
  get requests() {
    return this.world.requests.slice(this.#from).filter((request) => !isSummary(request));
  }

  get events() {
    const path = join(this.world.dir, "flags/events");
    return existsSync(path) ? readFileSync(path, "utf8") : "";
  }

  set(flag: string) {
    this.world.write(`../flags/${flag}`, "");
  }

  clear(flag: string) {
    rmSync(join(this.world.dir, "flags", flag));
  }

  /** Queues a move that the model makes only when the returned function is called. */
  hold(queue = this.moves) {
    const { promise, resolve } = Promise.withResolvers<Move>();
    queue.push(promise);
    return (move: Move = { say: "Done." }) => resolve(move);
  }

  request(index: number) {
    return until(
      () => this.requests[index],
      () =>
        `request ${index}. So far: ${JSON.stringify(this.requests.map(({ news }) => news.slice(0, 300)))}\n${this.world.log("ada").slice(-2500)}`,
    );
  }

  event(text: string) {
    return until(() => this.events.includes(text), `the rig to note "${text}"`);
  }
}

function isSummary({ tools }: ModelRequest) {
  return tools.length === 0;
}
