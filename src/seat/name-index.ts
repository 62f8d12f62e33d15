import { existsSync, statSync } from "node:fs";
import type { Home } from "../config/home.ts";
import { idPrefix, prefixOf, seatIds, seatPaths } from "./store.ts";

/** A home's ids by name, for use under the lock of names. A listing for each new seat would make a large `up` quadratic. */
export class NameIndex {
  #stamp: string | undefined;
  #ids = new Map<string, string[]>();

  /** The ids of the seats that have had a name, oldest first. */
  idsNamed(home: Home, name: string): string[] {
    const stamp = stampOf(home);
    if (stamp !== this.#stamp) [this.#stamp, this.#ids] = [stamp, Map.groupBy(seatIds(home), prefixOf)];
    return (this.#ids.get(idPrefix(name)) ?? []).filter((id) => existsSync(seatPaths(home, id).record));
  }

  /** For a folder that the holder of the lock has just made. */
  add(home: Home, id: string): void {
    this.#ids.set(prefixOf(id), [...(this.#ids.get(prefixOf(id)) ?? []), id].sort());
    this.#stamp = stampOf(home);
  }
}

/** Changes when anyone adds or removes a seat. The count of links tells two changes within one tick of the clock apart. */
function stampOf({ seats }: Home): string {
  const stat = statSync(seats, { bigint: true, throwIfNoEntry: false });
  return [seats, stat?.ino, stat?.mtimeNs, stat?.nlink, stat?.size].join();
}
