/**
 * State that outlives an extension's module. Pi runs the factory again for each new, resumed or forked session, and
 * evaluates the file again on reload.
 */
export interface ProcessState<T> {
  /** The copy of the extension that owns this process. A second copy would clash over tool names. */
  owner: string;
  value: T;
}

const KEY = Symbol.for("cotal-pi.extension");

/** Yields nothing if another copy came first. */
export function claimProcess<T>(owner: string, create: () => T): T | undefined {
  const state: ProcessState<T> = Reflect.get(globalThis, KEY) ?? { owner, value: create() };
  Reflect.set(globalThis, KEY, state);
  return state.owner === owner ? state.value : undefined;
}
