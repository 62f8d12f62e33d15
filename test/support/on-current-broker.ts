// Runs before each file of the project "current-broker", which would otherwise pass on the older broker.
import { suiteRequires } from "./requirements.ts";

suiteRequires(["currentBroker"]);
