import { principalOf } from "../../api/identity.ts";
import { isSameMesh, type MeshChoice } from "../../api/mesh-address.ts";
import { hasBrokenDown, isActive, isRetired, type SeatRecord } from "../../api/seat-record.ts";
import type { Stage, TaskRecord } from "../../api/task-record.ts";
import { attempt, describe } from "../../base/errors.ts";
import { clip } from "../../base/text.ts";
import { profileOf } from "../../config/profile.ts";
import { captureEnv } from "../../config/seat-env.ts";
import { git } from "../../git/git.ts";
import { isNamed, whyNoReviewer } from "../../seat/reviewer.ts";
import { operatorMeshes } from "../../store/operator.ts";
import { reviewRequest } from "../../tasks/wording.ts";
import { logFailure } from "../log.ts";
import type { Supervisor } from "../supervisor.ts";
import type { Operator } from "./operator.ts";
import type { OperatorPeer } from "./peer.ts";

const LOOK_MS = 5000;
// A reviewer that has the repository reads the rest there.
const MAX_DIFF_CHARS = 60_000;

type UnderReview = TaskRecord & { stage: Extract<Stage, { name: "reviewing" }> };

/** Sends the review of each task that waits for one, gives up on a review that nobody is left to do, and takes it up again once somebody is. */
export class Reviews {
  readonly #supervisor: Supervisor;
  readonly #operator: Operator;
  readonly #ticker: NodeJS.Timeout;
  /** The tasks that are being looked at. */
  readonly #busy = new Set<string>();
  #isClosed = false;

  constructor(supervisor: Supervisor, operator: Operator) {
    this.#supervisor = supervisor;
    this.#operator = operator;
    this.#ticker = setInterval(() => this.#look(), LOOK_MS).unref();
    supervisor.tasks.listen(({ kind }) => kind === "reviewAsked" && this.#look());
    supervisor.listen(({ type, data }) => {
      if (type === "seat.state" && ["stopped", "retired", "starting", "idle"].includes(data.state)) this.#look();
    });
    this.#look();
  }

  close(): void {
    this.#isClosed = true;
    clearInterval(this.#ticker);
  }

  #look(): void {
    if (this.#isClosed) return;
    attempt(async () => {
      for (const task of this.#supervisor.tasks.reviewingOrAsking()) {
        const id = isUnderReview(task) ? task.stage.id : questionOfReviewer(task);
        if (id === undefined || this.#busy.has(id)) continue;
        this.#busy.add(id);
        // What fails is tried again at the next look.
        this.#follow(task, id)
          .catch(logFailure)
          .finally(() => this.#busy.delete(id));
      }
    }).catch(logFailure);
  }

  /** `id` is that of its review, or of the question that it asks for lack of a reviewer. */
  async #follow(task: TaskRecord, id: string): Promise<void> {
    const { tasks } = this.#supervisor;
    const builder = this.#supervisor.find(task.holder?.seatId ?? "")?.status().record;
    // A team that is down keeps its reviews for later.
    if (!builder || (!isActive(builder) && !hasBrokenDown(builder))) return;
    const { mesh, worktree } = builder.settings.spec;
    const [review, peer] = [tasks.get(id), await this.#peerOn(mesh)];
    const target = review?.holder?.name ?? review?.to.name ?? worktree?.review;
    const to = peer && target !== undefined ? await this.#reviewer(target, builder, peer) : undefined;
    if (this.#isClosed) return;
    if (!isUnderReview(task)) {
      if (to) tasks.apply(task.id, { type: "reviewable", questionId: id });
      return;
    }
    if (review) {
      if (!to && !review.outsider)
        tasks.apply(id, { type: "stopped", state: "failed", reason: `${target} has stopped.` });
      return;
    }
    if (!peer || !to) {
      const why = peer
        ? whyNoReviewer(target ?? "reviewer", builder, this.#seatsOn(peer.mesh))
        : "The operator has no creds with which to ask for its review.";
      return void tasks.apply(task.id, { type: "unreviewable", id, why });
    }
    const { commit, weakened } = task.stage;
    const diff = await diffOf(task, commit).catch((error: unknown) => `(Git could not show it: ${describe(error)})`);
    const now = this.#isClosed ? undefined : tasks.get(task.id);
    if (!now || !isUnderReview(now) || now.stage.id !== id) return;
    const text = reviewRequest(task, commit, clip(diff, MAX_DIFF_CHARS), weakened);
    peer.sendTask(tasks, { id, to, text, parent: task.id, project: task.project, reviewOf: commit });
    peer.outbox.wake();
  }

  /** A seat's creds are its own, so on such a mesh the operator needs those that a command has given it. */
  async #peerOn(ofSeat: MeshChoice): Promise<OperatorPeer | undefined> {
    const needsCreds = ofSeat.kind === "remote" && Boolean(ofSeat.address.creds ?? ofSeat.address.needsCreds);
    const known = operatorMeshes(this.#supervisor.home).find(({ mesh }) => isSameMesh(mesh, ofSeat))?.mesh;
    const mesh = needsCreds ? known : ofSeat;
    return mesh && this.#operator.join({ mesh });
  }

  #seatsOn(mesh: MeshChoice): SeatRecord[] {
    return this.#supervisor
      .seats()
      .map((seat) => seat.status().record)
      .filter(({ settings }) => isSameMesh(settings.spec.mesh, mesh));
  }

  /** Whom to send the review to. A seat that is paused or down counts, since it will be back. */
  async #reviewer(target: string, builder: SeatRecord, peer: OperatorPeer): Promise<TaskRecord["to"] | undefined> {
    const records = this.#seatsOn(peer.mesh);
    const ours = new Set(records.map(({ settings }) => principalOf(settings.identity)));
    const seat = records.find(
      (record) =>
        record.id !== builder.id &&
        !isRetired(record) &&
        !hasBrokenDown(record) &&
        isNamed(target, profileOf(record.settings.spec)),
    );
    const id = seat
      ? principalOf(seat.settings.identity)
      : (await peer.roster()).find(
          ({ card, status }) => status !== "offline" && !ours.has(card.id) && isNamed(target, card),
        )?.card.id;
    return id === undefined ? undefined : { id: target.startsWith("@") ? target : id, name: target };
  }
}

function isUnderReview(task: TaskRecord): task is UnderReview {
  return task.stage.name === "reviewing";
}

function questionOfReviewer({ stage }: TaskRecord): string | undefined {
  return stage.name === "asking" && stage.question.lacksReviewer ? stage.question.id : undefined;
}

function diffOf({ repository = "" }: TaskRecord, commit: string): Promise<string> {
  const flags = ["--no-ext-diff", "--no-textconv", "--no-color", "--stat", "--patch"];
  return git({ folder: repository, env: captureEnv(process.env) }, "diff", ...flags, `${commit}^`, commit, "--");
}
