import { type FSWatcher, watch } from "chokidar";
import { describe } from "../../base/errors.ts";
import { readPersona } from "../../config/persona.ts";
import { intendedSpec, isSame, reconfigure, reportFailedChange } from "../../seat/reconfigure.ts";
import type { Seat } from "../../seat/seat.ts";

// An editor may empty the file before it writes it.
const SETTLE_MS = 200;

/** Follows the persona files of seats, with one watcher for each file however many seats share it. */
export class PersonaWatch {
  readonly #watchers = new Map<string, FSWatcher>();
  readonly #seats: () => Seat[];

  constructor(seats: () => Seat[]) {
    this.#seats = seats;
  }

  /** Brings the watchers in line with the seats. A new watcher also catches up on edits made while nobody watched. */
  sync(): void {
    const paths = new Set(
      this.#seats().flatMap(({ record }) => (record.wanted === "retired" ? [] : (record.spec.persona?.path ?? []))),
    );
    for (const [path, watcher] of this.#watchers) {
      if (paths.has(path)) continue;
      this.#watchers.delete(path);
      void watcher.close();
    }
    for (const path of paths) if (!this.#watchers.has(path)) this.#watchers.set(path, this.#watch(path));
  }

  #watch(path: string): FSWatcher {
    let timer: NodeJS.Timeout | undefined;
    const users = (): Seat[] =>
      this.#seats().filter(({ record }) => record.spec.persona?.path === path && record.wanted !== "retired");
    return watch(path)
      .on("all", () => {
        clearTimeout(timer);
        timer = setTimeout(() => users().forEach((seat) => void refreshPersona(seat)), SETTLE_MS);
      })
      .on("error", (error) =>
        users().forEach((seat) => seat.log.write("warning", `Cannot watch ${path}: ${describe(error)}`)),
      );
  }
}

export async function refreshPersona(seat: Seat): Promise<void> {
  const spec = intendedSpec(seat);
  if (!spec.persona) return;
  try {
    const persona = readPersona(spec.persona.path);
    if (isSame(persona, spec.persona)) return void seat.warnings.delete("change");
    seat.log.write("seat", "The persona has changed. It applies at the next idle moment.");
    await reconfigure(seat, { spec: { ...spec, persona } });
  } catch (error) {
    reportFailedChange(seat, "The persona edit", error);
  }
}
