import type { MeshFlags } from "../api/mesh-address.ts";
import type { Finding } from "../api/status.ts";
import { examine } from "../local/doctor.ts";
import type { Context } from "./context.ts";

export async function doctor(context: Context, flags: MeshFlags = {}): Promise<{ findings: Finding[] }> {
  return { findings: await examine(context, flags) };
}
