import type { MeshFlags } from "../api/seat-options.ts";
import type { Finding } from "../api/status.ts";
import { describe } from "../base/errors.ts";
import type { Context } from "./context.ts";
import { versionNotice } from "./dial-daemon.ts";
import { examine } from "./doctor-checks.ts";

export async function doctor(context: Context, flags: MeshFlags = {}): Promise<{ findings: Finding[] }> {
  const [findings, daemon] = await Promise.all([examine(context, flags), checkDaemon(context)]);
  return { findings: [...findings, { check: "daemon", ...daemon }] };
}

async function checkDaemon(context: Context): Promise<Omit<Finding, "check">> {
  try {
    const daemon = await context.daemon.ofAnyVersion();
    const notice = daemon && versionNotice(daemon);
    if (notice) return { level: "warning", message: notice };
    return { level: "ok", message: daemon ? `The daemon runs as pid ${daemon.pid}` : "No daemon is running" };
  } catch (error) {
    return { level: "problem", message: describe(error) };
  }
}
