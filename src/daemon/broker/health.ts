import { type FSWatcher, readFileSync, statSync, watch } from "node:fs";
import { join } from "node:path";
import { TimeoutError } from "@nats-io/nats-core";
import { commandLine } from "../../api/command-line.ts";
import type { MeshAddress } from "../../api/mesh-address.ts";
import { describe } from "../../base/errors.ts";
import { ifPresent } from "../../base/files.ts";
import { despitePauses, doubling, runningTime, within } from "../../base/time.ts";
import type { Home } from "../../config/home.ts";
import { dial, type DialOptions, type Wire } from "../../mesh/dial.ts";
import { unlessMissing } from "../../mesh/streams.ts";
import { fullDiskProblem, lostSpaces, noteSpaces, streamFolders } from "./store.ts";

/** A `frozen` broker does not answer a connection. One that `refuses` answers, but cannot store. */
type Diagnosis = { kind: "well" } | { kind: "frozen" | "unreachable" | "refuses"; why: string };

/** Gives the names of the streams. Each that holds mail is asked too, since a failed write can lock one up for good. */
async function askStore({ jsm }: Wire): Promise<string[]> {
  const names = await jsm.streams.names().next();
  const mail = names.filter((name) => /^(?:DM|TASK|CHAT)_/.test(name));
  await Promise.all(mail.map((name) => unlessMissing(jsm.streams.info(name))));
  return names;
}

/** Uses a connection of its own, because a question to a locked stream holds up all else on its connection. */
export async function diagnoseBroker(address: MeshAddress, client: DialOptions): Promise<Diagnosis> {
  let wire: Wire | undefined;
  try {
    await despitePauses(async () => {
      wire ??= await dial(address, client);
      await askStore(wire);
    });
    return { kind: "well" };
  } catch (error) {
    if (wire && !wire.nc.isClosed())
      return { kind: "refuses", why: error instanceof TimeoutError ? "its store does not answer" : describe(error) };
    const isSilent = error instanceof Error && error.cause instanceof TimeoutError;
    return { kind: isSilent ? "frozen" : "unreachable", why: describe(error) };
  } finally {
    await wire?.nc.close();
  }
}

interface WatchedBroker {
  wire: () => Wire | undefined;
  diagnose: () => Promise<Diagnosis>;
  restart: () => Promise<void>;
}

// The broker announces neither that it has given up storing nor that there is room again.
const CHECK_MS = 2000;
const QUICK_ANSWER_MS = 2000;
const SILENT = `The local broker does not answer. See ${commandLine("doctor")}.`;
const RESTART_GAP_MS = 1000;
const LONGEST_RESTART_GAP_MS = 60_000;
const WRITE_FAILURE = /failed to store a msg|critical write error|out of \w* ?resources/i;

/** Health means that the broker can store. One that cannot is restarted, as soon as that could help. */
export class BrokerHealth {
  readonly #home: Home;
  readonly #broker: WatchedBroker;
  readonly #watchers = new Map<string, FSWatcher | undefined>();
  #ticker: NodeJS.Timeout | undefined;
  #checking: Promise<void> | undefined;
  #problem: string | undefined;
  /** Why it has stopped storing. Only a restart fixes that. */
  #refusal: string | undefined;
  #isFrozen = false;
  #logSize = 0;
  #restarts = { inRow: 0, notBefore: 0 };

  constructor(home: Home, broker: WatchedBroker) {
    this.#home = home;
    this.#broker = broker;
  }

  start(): void {
    this.#ticker ??= setInterval(() => void this.check(), CHECK_MS).unref();
  }

  stop(): void {
    clearInterval(this.#ticker);
    this.forgetBroker();
  }

  /** Drops what was known of a broker that has ended. */
  forgetBroker(): void {
    for (const watcher of this.#watchers.values()) watcher?.close();
    this.#watchers.clear();
    this.#logSize = 0;
    this.#isFrozen = false;
    this.#refusal = this.#problem = undefined;
  }

  check(): Promise<void> {
    return (this.#checking ??= this.#examine()
      .catch((error: unknown) => this.#report(`The local broker is not well: ${describe(error)}`))
      .finally(() => (this.#checking = undefined)));
  }

  /** Why it cannot store now. A problem that is known to last is given at once, and no answer counts as a problem. */
  async currentProblem(patienceMs: number): Promise<string | undefined> {
    const finished = await within(
      this.#isFrozen || fullDiskProblem(this.#home) ? 0 : patienceMs,
      this.check().then(() => true),
    );
    return fullDiskProblem(this.#home) ?? this.#problem ?? (finished ? undefined : SILENT);
  }

  async #examine(): Promise<void> {
    this.#refusal ??= this.#loggedFailure();
    const wire = this.#broker.wire();
    if (wire && !this.#refusal) await this.#ask(wire);
    if (lostSpaces(this.#home).length > 0) return this.#broker.restart();
    const full = fullDiskProblem(this.#home);
    const refusal = this.#refusal && `The local broker cannot store mail (${this.#refusal}), and is being restarted.`;
    this.#report(full ?? refusal ?? (this.#isFrozen ? SILENT : undefined));
    if (refusal && !full) await this.#restartWhenDue();
  }

  async #ask(wire: Wire): Promise<void> {
    // The shared wire may only be busy, so any failure on it just calls for a closer look, which finds the cause.
    const streams = await within(QUICK_ANSWER_MS, askStore(wire)).catch(() => undefined);
    const diagnosis = streams ? undefined : await this.#broker.diagnose();
    this.#isFrozen = diagnosis?.kind === "frozen";
    if (wire.nc.isClosed()) return;
    if (diagnosis?.kind === "refuses") this.#refusal = diagnosis.why;
    for (const space of noteSpaces(this.#home, streams ?? [])) this.#watchStore(space);
  }

  async #restartWhenDue(): Promise<void> {
    const [now, { inRow, notBefore }] = [runningTime(), this.#restarts];
    if (now < notBefore) return;
    const earlier = now > notBefore + LONGEST_RESTART_GAP_MS ? 0 : inRow;
    this.#restarts = { inRow: earlier + 1, notBefore: now + doubling(RESTART_GAP_MS, earlier, LONGEST_RESTART_GAP_MS) };
    await this.#broker.restart();
  }

  /** A broker can refuse the writes to one stream while it answers every question. Only its log says so. */
  #loggedFailure(): string | undefined {
    const path = join(this.#home.broker, "nats.log");
    const size = ifPresent(() => statSync(path).size) ?? 0;
    if (size === this.#logSize) return undefined;
    this.#logSize = size;
    return ifPresent(() => readFileSync(path, "utf8").split("\n"))?.find((line) => WRITE_FAILURE.test(line));
  }

  /** A broker goes on confirming mail into deleted files, so a deletion must not wait for the next check. */
  #watchStore(space: string): void {
    const report = (error: unknown): void => console.error(`Cannot watch the broker's store: ${describe(error)}`);
    const onChange = (): void => {
      if (lostSpaces(this.#home).length > 0) this.#broker.restart().catch(report);
    };
    for (const folder of streamFolders(this.#home, space)) {
      if (this.#watchers.has(folder)) continue;
      this.#watchers.set(folder, undefined);
      try {
        this.#watchers.set(
          folder,
          ifPresent(() => watch(folder, { persistent: false }, onChange).on("error", report)),
        );
      } catch (error) {
        report(error);
      }
    }
  }

  #report(problem: string | undefined): void {
    if (problem && problem !== this.#problem) console.error(new Date().toISOString(), problem);
    this.#problem = problem;
  }
}
