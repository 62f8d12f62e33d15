import type { SeatEvent } from "../../api/events.ts";
import { type Dialog, DIALOG_TIMED_OUT } from "../../api/pi-link.ts";
import { startTimer, type Timer } from "../../base/time.ts";
import { DENIAL, dialogOf, type DialogResponse, type UiRequest } from "../../pi/rpc.ts";

/** The questions that Pi's extensions have put to a person. */
export class OpenDialogs {
  readonly #open = new Map<string, { dialog: Dialog; expiry?: Timer }>();
  readonly #write: (command: object) => void;
  readonly #onChange: (event: SeatEvent) => void;

  constructor(write: (command: object) => void, onChange: (event: SeatEvent) => void) {
    this.#write = write;
    this.#onChange = onChange;
  }

  get all(): Dialog[] {
    return [...this.#open.values()].map(({ dialog }) => dialog);
  }

  /** Does nothing for a request that asks no question. */
  open(request: UiRequest, timeoutMs: number): void {
    const now = Date.now();
    const dialog = dialogOf(request, timeoutMs, now);
    if (!dialog) return;
    const expire = (): void => this.respond(dialog, DENIAL, DIALOG_TIMED_OUT);
    const expiry = dialog.expiresAt ? startTimer(Date.parse(dialog.expiresAt) - now, expire).unref() : undefined;
    this.#open.set(dialog.id, { dialog, expiry });
    this.#onChange({ type: "dialog.opened", data: dialog });
  }

  respond({ id, question }: Dialog, response: DialogResponse, how: string): void {
    this.#write({ type: "extension_ui_response", id, ...response });
    this.#open.get(id)?.expiry?.cancel();
    this.#open.delete(id);
    this.#onChange({ type: "dialog.closed", data: { id, question, how } });
  }

  denyAll(how: string): void {
    for (const dialog of this.all) this.respond(dialog, DENIAL, how);
  }
}
