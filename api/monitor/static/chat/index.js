// Views are drawn in this order. The model's comes first, as it may leave a notice, and the transcript's
// last, as it scrolls within the height that the others leave.
import "./models.js";
import "./notice.js";
import "./settings.js";
import "./composer.js";
import "./attachments.js";
import "./history.js";
import "./transcript.js";
import { redraw, state } from "./state.js";

export function followFleet(models, askedAt) {
  state.fleet = { models, askedAt };
  redraw();
}

redraw();
