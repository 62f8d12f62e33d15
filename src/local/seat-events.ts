import { completeIdentity } from "../api/identity.ts";
import type { MeshAddress } from "../api/mesh-address.ts";
import type { SpawnRequest } from "../api/seat-spec.ts";
import type { Home } from "../config/home.ts";
import { EventPlane, requireEvents } from "../event-plane/plane.ts";
import { findEarlierLife } from "../seat/revival.ts";
import type { Seat } from "../seat/seat.ts";
import { seatPaths } from "../seat/store.ts";
import { logFailure } from "../supervisor/policies/policy.ts";
import type { Supervisor } from "../supervisor/supervisor.ts";

/** Fails a launch that could publish no events, in a space that requires them. */
export async function checkEvents(home: Home, request: SpawnRequest, address: MeshAddress): Promise<void> {
  if (request.spec.launcher?.events !== "required") return;
  const earlier = findEarlierLife(home, request);
  const folder = earlier && seatPaths(home, earlier.id).folder;
  await requireEvents(address, request.spec.name, completeIdentity(request.identity), folder);
}

/** Gives a seat its event plane. Returns how to end that. */
export function publishEvents(
  supervisor: Supervisor,
  seat: Seat,
  address: () => Promise<MeshAddress>,
): () => Promise<void> {
  const { folder, session } = seatPaths(supervisor.home, seat.id);
  const { identity, spec } = seat.status().record.settings;
  const warn = (subject: string, text?: string): void =>
    void seat.send({ type: "warn", subject, text }).catch(logFailure);
  const plane = new EventPlane({
    folder,
    address,
    author: { identity, name: spec.name, role: spec.overrides.role || undefined },
    sessionFile: session,
    look: () => {
      const { record, isIdle, isAtRest } = seat.status();
      return { sessionId: record.settings.sessionId, isOver: isIdle || isAtRest || record.asleep };
    },
    // It is worth a line in the log, and no lasting place in `status`.
    warn: (text) => [text, undefined].forEach((each) => warn("frames", each)),
    setProblem: (text) => warn("events", text),
  });
  const stopListening = supervisor.listen(() => plane.wake());
  return () => (stopListening(), plane.close());
}
