import { setTimeout as sleep } from "node:timers/promises";
import type { Task, TaskStep } from "cotal-pi/client";
import type { ModelRequest, Move } from "../../src/terminal/demo/scripted-model.ts";
import { until } from "../support/until.ts";

/** Starts a command, and never rejects. */
type Run = (args: string[]) => Promise<{ exitCode?: number; signal?: string; stdout: string }> & {
  kill: (signal: "SIGKILL") => boolean;
};

const MAIL = /(?<=^  )(?:note|order|question|answer)-\d+;/gm;
const PATIENCE_MS = 240_000;

/**
 * A person whose commands are killed at random, and who then tries again where that is safe. A command that was killed may
 * have taken effect or not, but never by half and never twice. It has one seat to itself, whose role is its name.
 */
export class KilledCommands {
  kills = 0;
  readonly #run: Run;
  readonly #seat: string;
  readonly #roll: (sides: number) => number;
  /** How often each note or answer stood in one request, and how often each task was reported as finished. */
  readonly #seen = new Map<string, number>();
  /** The notes and answers that must reach the model. */
  readonly #confirmed: string[] = [];
  /** By a task's text: the least and the most tasks that may have it, and how they must end. */
  readonly #expected = new Map<string, [least: number, most: number, state: string]>();
  #rounds = 0;
  /** When to kill, as a multiple of the time that a command which only reads has last taken. */
  #killAfter = 1.1;
  #readMs = 0;

  constructor(run: Run, seat: string, roll: (sides: number) => number) {
    [this.#run, this.#seat, this.#roll] = [run, seat, roll];
  }

  /** The seat's model. It gives nothing for a request of another seat. */
  nextMove({ messages }: ModelRequest): Move | undefined {
    const counts = new Map<string, number>();
    const count = (tag: string) => counts.set(tag, (counts.get(tag) ?? 0) + 1);
    let due: string | undefined;
    for (const { role, text } of messages) {
      for (const tag of role === "user" ? (text.match(MAIL) ?? []) : []) {
        if (/^(?:note|answer)/.test(tag)) count(tag);
        // An answer may come with the text of its task.
        if (!tag.startsWith("note") && !due?.startsWith("answer")) due = tag;
      }
      if (role !== "tool" || !due || !/^(?:Stored for|Asked)/.test(text)) continue;
      if (!due.startsWith("question")) count(due.replace("answer", "question"));
      due = undefined;
    }
    for (const [tag, times] of counts) this.#seen.set(tag, Math.max(times, this.#seen.get(tag) ?? 0));
    if (!due) return counts.size > 0 ? { say: "Done." } : undefined;
    const outcome = due.startsWith("question") ? "question" : "done";
    return { call: ["cotal_dm", { to: "operator", text: `About ${due.replace("-", " ")}`, outcome }] };
  }

  /** Plays the kinds of round in turn. Its task may still be open afterwards, so that other faults meet it. */
  async round() {
    await this.#untilAllEnded();
    const number = this.#rounds++;
    const [note, order, question, answer] = ["note", "order", "question", "answer"].map((kind) => `${kind}-${number};`);
    const target = this.#roll(2) === 0 ? this.#seat : `@${this.#seat}`;
    const sendTask = async (flag: string) => {
      const isSent = await this.#killed("send", target, order!, flag);
      this.#expected.set(order!, [Number(isSent), 1, "done"]);
    };
    const rounds = [
      async () => (await this.#killed("send", this.#seat, note!)) && this.#confirmed.push(note!),
      () => sendTask("--task"),
      async () => {
        const id = await this.#taskThatIs("done", target, order!);
        this.#expected.set(order!, [2, 2, "done"]);
        await Promise.all([this.#killed("retry", id), this.#killed("retry", id)]);
        await this.#repeat(["retry", id], id, ({ retriedAs }) => retriedAs !== null);
      },
      async () => {
        const id = await this.#taskThatIs("asking", target, question!);
        this.#expected.set(question!, [1, 1, "done"]);
        this.#confirmed.push(answer!);
        await this.#killed("answer", id, answer!);
        await this.#repeat(["answer", id, answer!], id, ({ state }) => state !== "asking");
      },
      async () => {
        const id = await this.#taskThatIs("asking", target, question!);
        this.#expected.set(question!, [1, 1, "cancelled"]);
        await this.#killed("cancel", id);
        await this.#repeat(["cancel", id], id, ({ state }) => state !== "asking");
      },
      async () => {
        await Promise.all([sendTask("--result"), this.#killed("wait"), this.#killed("inbox")]);
      },
    ];
    await rounds[number % rounds.length]!();
  }

  /** Names what was lost and what was doubled, by the stored tasks and by what the model saw. */
  async count() {
    await this.#untilAllEnded();
    // Mail keeps its order, so whatever was sent before this has been read by then.
    const last = ["send", this.#seat, `note-${this.#rounds++};`, "--wait", "--timeout", "60s"];
    await until(async () => (await this.#run(last)).exitCode === 0, "the last note", PATIENCE_MS);
    const tasks = Map.groupBy(await this.#tasks(), ({ text }) => text);
    const lost = this.#confirmed.filter((tag) => !this.#seen.has(tag));
    const doubled = [...this.#seen].flatMap(([tag, times]) => (times > (tasks.get(tag)?.length ?? 1) ? tag : []));
    for (const [text, [least, most, state]] of this.#expected) {
      const found = tasks.get(text) ?? [];
      const ends = await Promise.all(found.map(({ id }) => this.#endsOf(id)));
      if (found.length < least || found.some((task) => task.state !== state)) lost.push(text);
      // Work of which the home knows nothing is lost to its sender.
      if (found.length === 0 && this.#seen.has(text)) lost.push(text);
      if (found.length > most || ends.some((count) => count > 1)) doubled.push(text);
    }
    return { lost, doubled };
  }

  /** Gives whether the command succeeded first. The kill is steered toward a command's last moments, where it does its work. */
  async #killed(...args: string[]) {
    const command = this.#run(args);
    await Promise.race([command, sleep((this.#killAfter * this.#readMs * (75 + this.#roll(50))) / 100)]);
    command.kill("SIGKILL");
    const { exitCode, signal } = await command;
    if (signal) this.kills++;
    this.#killAfter *= signal ? 1.15 : 0.75;
    return exitCode === 0;
  }

  /** Runs the command again without a look first, as a person would, and then for as long as it has had no effect. */
  #repeat(args: string[], id: string, hasWorked: (task: Task) => boolean) {
    const again = () => this.#run(args).then(async () => hasWorked((await this.#json("tasks", id)).tasks[0]!));
    return until(again, `${args.join(" ")} to work`, PATIENCE_MS);
  }

  async #taskThatIs(state: string, target: string, text: string) {
    const find = async () => (await this.#tasks()).find((task) => task.text === text);
    // A send fails while the mesh is away, and may have stored its task even so.
    const send = async () => (await this.#run(["send", target, text, "--task"])).exitCode === 0 || find();
    await until(send, `${text} to be sent`, PATIENCE_MS);
    const idOnceThere = () => find().then((task) => task?.state === state && task.id);
    return until(idOnceThere, `${text} to be ${state}`, PATIENCE_MS);
  }

  #untilAllEnded() {
    let open: Task[] = [];
    const isOver = async () => (open = (await this.#tasks()).filter(({ endedAt }) => !endedAt)).length === 0;
    return until(isOver, () => `these to end: ${JSON.stringify(open)}`, PATIENCE_MS);
  }

  async #tasks() {
    const { tasks } = await this.#json("tasks");
    return tasks.filter(({ to }) => to.replace("@", "") === this.#seat);
  }

  async #endsOf(id: string) {
    return (await this.#json("tasks", id)).steps.filter(({ kind }) => kind === "ended").length;
  }

  async #json(...args: string[]): Promise<{ tasks: Task[]; steps: TaskStep[] }> {
    const began = performance.now();
    const { exitCode, stdout } = await this.#run([...args, "--json"]);
    this.#readMs = performance.now() - began;
    if (exitCode !== 0) throw new Error(`cotal-pi ${args.join(" ")} exited ${exitCode}: ${stdout}`);
    return JSON.parse(stdout);
  }
}
