// Pi runs the calls of one reply at once, so a commit can overtake the edit before it.
import { existsSync, realpathSync } from "node:fs";
import { pathToFileURL } from "node:url";
import type * as Pi from "@earendil-works/pi-coding-agent";

const WRITERS = ["bash", "powershell", "edit", "write"];

let hasRun = false;

/**
 * Has Pi run a reply in order if it calls a tool that writes. An extension can ask for that only by replacing the
 * tool, which would displace a person's own, so this marks whichever tool a session has under each name.
 */
export async function runWritersInOrder(): Promise<void> {
  if (hasRun) return;
  hasRun = true;
  const session = (await hostModule())?.AgentSession?.prototype;
  const bind = session && Reflect.get(session, "bindExtensions");
  if (!bind) return;
  session.bindExtensions = function (this: Pi.AgentSession, bindings) {
    this.agent.subscribe(({ type }) => {
      if (type !== "turn_start") return;
      for (const tool of this.agent.state.tools) if (WRITERS.includes(tool.name)) tool.executionMode ??= "sequential";
    });
    return bind.call(this, bindings);
  };
}

/** Importing it by name would have Pi transpile this whole extension. A compiled Pi has no such file. */
async function hostModule(): Promise<Partial<typeof Pi> | undefined> {
  const entry = process.argv[1] ?? "";
  const index = existsSync(entry) && new URL("index.js", pathToFileURL(realpathSync(entry)));
  return index && existsSync(index) ? import(index.href) : undefined;
}
