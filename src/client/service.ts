import type { CheckedOf } from "../api/commands.ts";
import { cliEntry } from "../base/package-files.ts";
import { launchdPlist, systemdUnit } from "./service-unit.ts";
import type { Context } from "./context.ts";

export async function service(
  { home, env }: Context,
  { kind = process.platform === "darwin" ? "launchd" : "systemd" }: CheckedOf<"service"> = {},
): Promise<{ kind: string; text: string }> {
  const facts = { node: process.execPath, entry: cliEntry(), home: home.root, path: env.PATH ?? "" };
  return { kind, text: kind === "launchd" ? launchdPlist(facts) : systemdUnit(facts) };
}
