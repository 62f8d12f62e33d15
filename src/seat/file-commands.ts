import { Failure } from "../api/errors.ts";
import { describeMesh } from "../api/mesh-address.ts";
import type { Persona } from "../api/persona.ts";
import { isActive, isRetired, wantedSettings } from "../api/seat-record.ts";
import type { SpawnRequest } from "../api/seat-spec.ts";
import type { SeatOutcome } from "../api/status.ts";
import { readEnv } from "./env-store.ts";
import { refuseIfExported } from "./exported.ts";
import { isDraining } from "./machine.ts";
import { profileOf } from "./mesh-link.ts";
import { draftForTeam, movesMesh } from "./new-settings.ts";
import type { SeatRunner } from "./runner.ts";
import { changeFor } from "./team-change.ts";
import { isSame } from "./wishes.ts";
import { fulfilled, refusalOf, requirePresent, store } from "./wishing.ts";

/** Makes the seat match its entry in a team file. A turn that is running finishes first, and is not waited for. */
export async function sync(seat: SeatRunner, { request }: { request: SpawnRequest }): Promise<SeatOutcome["action"]> {
  if (seat.machine.record.exported && !isRetired(seat.machine.record)) return "paused";
  refuseIfExported(seat.machine.record);
  await refuseToStrandMail(requirePresent(seat), request);
  const { record } = requirePresent(seat).machine;
  const storedEnv = readEnv(seat.paths.env, wantedSettings(record).envId);
  const { draft, isChanged, overruled, action } = changeFor(record, storedEnv, request);
  seat.dispatch({ type: "limit", limits: draft.spec.limits, overruled });
  if (record.wish.paused) {
    if (isChanged) seat.dispatch({ type: "change", by: "team", settings: store(seat, draft) });
    return seat.writer.saved().then(() => "paused");
  }
  const wasActive = isActive(record);
  if (!wasActive) seat.dispatch({ type: "resume", by: "team", settings: store(seat, draft) });
  else if (isChanged || seat.machine.rejection)
    seat.dispatch({ type: "change", by: "team", settings: store(seat, draft) });
  // A limit may have stopped it again at once.
  if (isDraining(seat.machine) && !isActive(seat.machine.record)) throw refusalOf(seat.machine.record.wish);
  if (isDraining(seat.machine)) return seat.writer.saved().then(() => "updating");
  await fulfilled(seat, "run");
  return action;
}

export async function setPersona(seat: SeatRunner, { persona }: { persona: Persona }): Promise<void> {
  const current = wantedSettings(seat.machine.record);
  // Going back to what is in force also withdraws an edit that Pi could not start with.
  if (isSame(persona, current.spec.persona) && seat.machine.rejection?.by !== "persona") return;
  const spec = { ...current.spec, persona };
  // It throws if the persona's rights clash with the seat's own.
  profileOf(spec);
  seat.dispatch({ type: "change", by: "persona", settings: { ...current, spec } });
  await seat.writer.saved();
}

async function refuseToStrandMail({ link, machine: { record } }: SeatRunner, request: SpawnRequest): Promise<void> {
  const { settings } = record;
  const draft = draftForTeam(settings, request);
  if (isRetired(record) || !movesMesh(settings, draft) || !movesMesh(wantedSettings(record), draft)) return;
  await link.refreshQueue(settings, true);
  const { queued } = link.queue;
  if (queued === 0) return;
  const { name, mesh } = settings.spec;
  const finish = isActive(record) ? "Let it finish them" : "Restart it, let it finish them";
  const fix = { lead: `${finish} and run up again, or give them up with:`, command: "retire", seat: name };
  throw new Failure(
    "unread_mail",
    `Nothing was changed. It has unread mail (${queued}) on ${describeMesh(mesh)}, which another mesh would strand.`,
    { fix },
  );
}
