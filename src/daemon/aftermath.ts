// A program of its own, which a guard runs when its supervisor has been killed.
import { locateHome } from "../config/home.ts";
import { sweepGuarded } from "../seat/guard.ts";

void sweepGuarded(locateHome(process.env), process.argv[2] ?? "");
