import { spawn } from "node:child_process";

const CHECK_MS = 30_000;
// Ten minutes. Counting checks leaves out the time in which the machine did not run.
const MAX_UNANSWERED = 20;

/** Ends a Pi, with all that it started, once no supervisor has answered it for ten minutes. */
export class OrphanWatch {
  hasGivenUp = false;
  readonly #timer: NodeJS.Timeout;
  #unanswered = 0;

  constructor(ask: () => Promise<unknown>, [program = "", ...args]: string[]) {
    this.#timer = setInterval(() => {
      if (this.#unanswered++ === 0) void ask().then(() => (this.#unanswered = 0));
      if (this.#unanswered <= MAX_UNANSWERED) return;
      this.stop();
      this.hasGivenUp = true;
      // The sweep ends this process too, so it outlives the sweep only if that failed.
      const end = (): void => void process.kill(process.pid, "SIGTERM");
      spawn(program, args, { cwd: "/", stdio: "ignore", detached: true }).on("error", end).on("exit", end);
    }, CHECK_MS).unref();
  }

  stop(): void {
    clearInterval(this.#timer);
  }
}
