import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { openSync, readFileSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { join } from "node:path";
import which from "which";
import { until } from "../support/until.ts";
import { ROOT, type World } from "../support/world.ts";

export const MODEL = "SmolLM2-135M-Instruct";

/** llama.cpp's server on loopback. It has one slot, and so serves one request at a time. */
export class LlamaServer {
  readonly url: string;
  readonly #args: string[];
  readonly #folder: string;
  #process: ChildProcess | undefined;

  static async create(world: World, contextTokens: number): Promise<LlamaServer> {
    const probe = createServer().listen(0, "127.0.0.1");
    await once(probe, "listening");
    const { port } = probe.address() as AddressInfo;
    await once(probe.close(), "close");
    const server = new LlamaServer(world.dir, port, contextTokens);
    world.onClose(() => server.kill());
    return server;
  }

  private constructor(folder: string, port: number, contextTokens: number) {
    this.#folder = folder;
    this.url = `http://127.0.0.1:${port}`;
    this.#args = Object.entries({
      host: "127.0.0.1",
      port,
      model: join(ROOT, ".tools", "models", `${MODEL}.gguf`),
      "chat-template-file": join(import.meta.dirname, "chat-template.jinja"),
      "ctx-size": contextTokens,
      parallel: 1,
      // Threads wait for each other at every step, which makes several slower than one on a busy machine.
      threads: 1,
      // The model tends to ramble, and Pi takes no summary that reaches the token limit. Token 2 ends an answer.
      "logit-bias": "2+3",
      "repeat-penalty": 1.1,
    }).flatMap(([name, value]) => [`--${name}`, String(value)]);
  }

  get log(): string {
    return readFileSync(join(this.#folder, "llama.log"), "utf8");
  }

  async start(): Promise<void> {
    const log = openSync(join(this.#folder, "llama.log"), "a");
    this.#process = spawn(which.sync("llama-server"), [...this.#args, "--offline"], {
      env: {},
      stdio: ["ignore", log, log],
    });
    await until(
      () =>
        fetch(`${this.url}/health`).then(
          ({ ok }) => ok,
          () => false,
        ),
      () => `llama-server to listen:\n${this.log.slice(-2000)}`,
    );
  }

  async kill(): Promise<void> {
    const running = this.#process;
    this.#process = undefined;
    if (running?.kill("SIGKILL")) await once(running, "exit");
  }

  /** Resolves when the server has begun on its first request. Its `/slots` would not answer before the prompt is read. */
  async untilBusy(): Promise<void> {
    await until(() => this.log.includes("processing task"), "llama-server to begin on a request");
  }
}
