import type { MeshFlags } from "../api/mesh-address.ts";
import type { Finding } from "../api/status.ts";
import { describe } from "../base/errors.ts";
import { examine } from "../local/doctor.ts";
import type { Context } from "./context.ts";
import { versionNotice } from "./dial-host.ts";

export async function doctor(context: Context, flags: MeshFlags = {}): Promise<{ findings: Finding[] }> {
  const [findings, daemon] = await Promise.all([examine(context, flags), checkDaemon(context)]);
  return { findings: [...findings, { check: "daemon", ...daemon }] };
}

async function checkDaemon({ hosts }: Context): Promise<Omit<Finding, "check">> {
  try {
    const { daemon } = await hosts.ofAnyVersion();
    const notice = daemon && versionNotice(daemon);
    if (notice) return { level: "warning", message: notice };
    return { level: "ok", message: daemon ? `The daemon runs as pid ${daemon.pid}` : "No daemon is running" };
  } catch (error) {
    return { level: "problem", message: describe(error) };
  }
}
