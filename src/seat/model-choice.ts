import type { Fix } from "../api/command-line.ts";
import type { Problem } from "../api/errors.ts";
import type { SeatRecord, Settings } from "../api/seat-record.ts";
import { requestedModel } from "../api/seat-spec.ts";
import { findFallbackProblem, findModelProblem, isNamedBy, type Model, modelName } from "../pi/model-check.ts";
import type { PiProcess } from "../pi/process.ts";
import { CannotStart } from "../pi/session-file.ts";
import type { Start } from "./machine-types.ts";

/** Only a seat's first start is left to Pi's default, which anyone may change later. */
export function modelToStart(record: SeatRecord, { spec, fallback }: Settings): string | undefined {
  return fallback ? spec.fallbackModel : (requestedModel(spec) ?? record.model);
}

/** A start that nobody waits for needs only the right model. If its key is missing, the seat waits for one. */
export async function verifyModel(
  pi: PiProcess,
  record: SeatRecord,
  { settings, checks }: Pick<Start, "settings" | "checks">,
  running: Model | undefined,
): Promise<void> {
  const wanted = modelToStart(record, settings);
  if (checks === undefined) {
    if (wanted === undefined || (running && isNamedBy(wanted, running))) return;
    const instead = running ? `, and would use ${modelName(running)}` : "";
    throw new CannotStart("model_unavailable", `Pi no longer has the model ${wanted}${instead}.`, {
      fix: wayOn(record),
    });
  }
  const { models } = await pi.request<{ models: Model[] }>({ type: "get_available_models" });
  const { fallbackModel } = settings.spec;
  const isFallbackNew = fallbackModel && (record.provisional || fallbackModel !== record.settings.spec.fallbackModel);
  const problem = findModelProblem(wanted, running, models);
  if (problem) throw new CannotStart("model_unavailable", problem, { option: "model" });
  const ofFallback = isFallbackNew && findFallbackProblem(fallbackModel, models);
  if (ofFallback) throw new CannotStart("model_unavailable", ofFallback, { option: "fallback-model" });
}

/** Pi exits at once for a model whose provider it does not know. A new seat's spawn passes on Pi's own words. */
export function findLostModel(record: SeatRecord, lastWords = ""): Problem | undefined {
  const [, model] = /Model "(.+)" not found\. /.exec(lastWords) ?? [];
  if (model === undefined || record.provisional) return undefined;
  return { code: "model_unavailable", message: `Pi does not know the model ${model}.`, fix: wayOn(record) };
}

function wayOn({ settings }: SeatRecord): Fix {
  return {
    lead: "Choose one from pi --list-models, and run:",
    command: "restart",
    seat: settings.spec.name,
    flags: ["--model", "MODEL"],
  };
}
