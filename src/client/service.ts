import * as v from "valibot";
import { checked } from "../api/grammar.ts";
import { cliEntry } from "../base/package-files.ts";
import { launchdPlist, systemdUnit } from "../local/service-unit.ts";
import type { Context } from "./context.ts";

const Kind = v.optional(
  v.picklist(["systemd", "launchd"], "must be systemd or launchd"),
  process.platform === "darwin" ? "launchd" : "systemd",
);

export async function service(
  { home, env }: Context,
  options: { kind?: string } = {},
): Promise<{ kind: string; text: string }> {
  const kind = checked(Kind, options.kind, "kind");
  const facts = { node: process.execPath, entry: cliEntry(), home: home.root, path: env.PATH ?? "" };
  return { kind, text: kind === "launchd" ? launchdPlist(facts) : systemdUnit(facts) };
}
