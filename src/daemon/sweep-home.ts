// A program of its own, which a guard runs when its daemon has been killed.
import { locateHome } from "../config/home.ts";
import { sweepHome } from "./guard.ts";

void sweepHome(locateHome(process.env));
