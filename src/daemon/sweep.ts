// A program of its own, for when no daemon can do this. It ends all that belongs to the seats whose marks it is given.
import { SEAT_MARKER } from "../process/table.ts";
import { reap } from "../process/tree.ts";

const GRACE_MS = 1000;

void reap(SEAT_MARKER, new Set(process.argv.slice(2)), GRACE_MS);
