import type { ExtensionUIContext, ExtensionUIDialogOptions } from "@earendil-works/pi-coding-agent";
import type { OpenQuestions } from "./asking.ts";

type Dialog = (title: string, detail: unknown, options?: ExtensionUIDialogOptions) => Promise<unknown>;

/** All extensions share this object, so through it we learn of their dialogs, which Pi announces only once. */
export function keepDialogs(ui: ExtensionUIContext, questions: OpenQuestions): void {
  const dialogs = ui as unknown as Record<"confirm" | "select" | "input" | "editor", Dialog>;
  for (const kind of ["confirm", "select", "input", "editor"] as const) {
    const open = dialogs[kind].bind(ui);
    dialogs[kind] = (title, detail, options = {}) => {
      const openedAt = performance.now();
      return questions.ask((superseded) =>
        open(title, detail, {
          ...options,
          signal: options.signal ? AbortSignal.any([options.signal, superseded]) : superseded,
          timeout: options.timeout && Math.max(Math.ceil(options.timeout - (performance.now() - openedAt)), 1),
        }),
      );
    };
  }
}
