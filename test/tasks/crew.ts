import { connect } from "cotal-pi/client";
import { readTasks } from "../../src/tasks/queries.ts";
import type { ModelRequest, Move } from "../../src/terminal/demo/scripted-model.ts";
import { until } from "../support/until.ts";
import type { World } from "../support/world.ts";

export const dm = (to: string, text: string, more: object = {}): Move => ({
  call: ["cotal_dm", { to, text, ...more }],
});
export const bash = (command: string): Move => ({ call: ["bash", { command }] });
export const say = (text: string): Move => ({ say: text });

type Play = Move | ((request: ModelRequest) => Move | Promise<Move>);

/** A world whose seats each play a list of moves, one for each request, and then only say "Bye.". */
export async function crewIn(world: World) {
  const client = await connect({ env: world.env, cwd: world.cwd });
  const moves = new Map<string, Play[]>();
  const nameOf = ({ system }: ModelRequest) => /I am (\w+)\./.exec(system)?.[1] ?? "";
  world.script = (request) => {
    const move = moves.get(nameOf(request))?.shift() ?? say("Bye.");
    return typeof move === "function" ? move(request) : move;
  };
  const stored = (id: string) => readTasks(world.home, (tasks) => tasks.get(id) && tasks.story(tasks.get(id)!));
  return {
    client,
    spawn: (name: string, options: object = {}) =>
      client.spawn({ persona: world.write(`../${name}.md`, `---\nname: ${name}\n---\nI am ${name}.\n`), ...options }),
    plays: (name: string, ...list: Play[]) => void moves.set(name, list),
    requestsOf: (name: string, from = 0) => world.requests.slice(from).filter((request) => nameOf(request) === name),
    untilTask: (id: string, state: string) =>
      until(
        () => (stored(id)?.task.state === state ? stored(id) : undefined),
        () =>
          `task to be ${state}: ${JSON.stringify(stored(id))}\n${world.log(stored(id)?.task.seat ?? "").slice(-2500)}`,
      ),
  };
}
