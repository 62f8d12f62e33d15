import * as v from "valibot";

/** A message that a seat keeps unread until a person acts. One that is `looping` continues an endless exchange. */
export const SetAsideMail = v.object({
  id: v.string(),
  outcome: v.picklist(["parked", "looping"]),
  from: v.string(),
  route: v.string(),
  reason: v.string(),
  at: v.string(),
  /** Where a person can read it. */
  file: v.nullable(v.string()),
});
export type SetAsideMail = v.InferOutput<typeof SetAsideMail>;

/** Why a message was parked: the provider refuses it, the model answers it with nothing, or it kills Pi. */
export const ParkCause = v.picklist(["refused", "empty", "crashes"]);
export type ParkCause = v.InferOutput<typeof ParkCause>;

/** How the id begins of the message that tells a sender that theirs was parked. */
export const PARKED_NOTICE_PREFIX = "parked-";
