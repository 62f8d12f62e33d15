import type { Advice } from "../api/command-line.ts";
import type { SeatEvent } from "../api/events.ts";
import { SeatRecord } from "../api/seat-record.ts";
import type { Landings } from "../git/landing.ts";
import type { MeshHosts } from "../mesh/hosts/hosts.ts";
import type { PiStarter } from "../pi/starter.ts";
import type { Spending } from "../store/spending.ts";
import type { TaskService } from "../tasks/service.ts";
import type { TaskStore } from "../tasks/store.ts";
import type { SeatLease } from "./lease.ts";
import type { Machine, MachineEvent } from "./machine/types.ts";
import type { MeshAccess, MeshLink } from "./mesh-link.ts";
import type { Preflight } from "./preflight.ts";
import type { RecordWriter } from "./record-writer.ts";
import type { PiRun } from "./run/pi-run.ts";
import type { SeatPaths } from "./store.ts";

export interface SupervisorServices extends MeshAccess {
  /** The file that Pi loads as our extension. */
  extension: string;
  tasks: TaskStore;
  spending: Spending;
  landings: Landings;
  /** Those of all the seats of the home. */
  records: () => SeatRecord[];
  hosts: MeshHosts;
  starter: PiStarter;
  /** The command that ends the seats whose marks follow it. Only with it do Pis outlive this process. */
  sweeper?: string[];
  /** Runs a start of Pi when its turn has come. */
  inStartQueue: <T>(start: () => Promise<T>) => Promise<T>;
}

/** What a seat's runner shares with the code that carries out its effects. */
export interface SeatParts {
  readonly machine: Machine;
  run: PiRun | undefined;
  readonly supervisor: SupervisorServices;
  readonly paths: SeatPaths;
  readonly link: MeshLink;
  readonly lease: SeatLease;

  readonly tasks: TaskService;
  readonly preflight: Preflight;
  readonly writer: RecordWriter;
  readonly emit: (event: SeatEvent) => void;
  readonly warnings: Map<string, Advice | string | undefined>;
  lastProgressAt: number | undefined;
  dispatch: (event: MachineEvent) => void;
}
