// Step charts: a sample holds until the next one.
import { clock, html, svg } from "./dom.js";

/**
 * @typedef {{label: string, colour: string, dashed?: boolean,
 *   value: (sample: import("./types.js").Sample) => number}} Series
 */

const [WIDTH, HEIGHT, LEFT, TOP, BOTTOM] = [340, 150, 34, 8, 20];
const [SHORTEST_S, LONGEST_S] = [60, 900];

/**
 * A round figure that is no less than the peak, and whose half is whole.
 * @param {number} peak
 */
function ceiling(peak) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(peak, 1)));
  return unit * ([2, 4, 6, 8].find((step) => step * unit >= peak) ?? 10);
}

/**
 * @param {string} title
 * @param {import("./types.js").Sample[]} history
 * @param {number} nowS
 * @param {Series[]} lines
 */
export function chart(title, history, nowS, lines) {
  const knownS = nowS - (history[0]?.timeS ?? nowS);
  const spanS = Math.min(Math.max(knownS, SHORTEST_S), LONGEST_S);
  const top = ceiling(Math.max(0, ...lines.flatMap((line) => history.map(line.value))));
  /** @param {number} timeS */
  const x = (timeS) => LEFT + (WIDTH - LEFT) * Math.max(0, 1 - (nowS - timeS) / spanS);
  /** @param {number} value */
  const y = (value) => TOP + (HEIGHT - TOP - BOTTOM) * (1 - value / top);

  const figure = new Intl.NumberFormat("en", { notation: "compact" });
  const grid = [0, top / 2, top].flatMap((value) => [
    svg("line", { x1: LEFT, x2: WIDTH, y1: y(value), y2: y(value) }),
    svg("text", { x: LEFT - 7, y: y(value) + 4, "text-anchor": "end" }, figure.format(value)),
  ]);
  const [first, last] = [history[0], history.at(-1)];
  // The first line is drawn last, on top.
  const paths = lines.toReversed().flatMap(({ colour, dashed, value }) => {
    if (!first) return [];
    const steps = history.map((sample) => `H${x(sample.timeS)}V${y(value(sample))}`).join("");
    const d = `M${x(first.timeS)},${y(value(first))}${steps}H${WIDTH}`;
    if (dashed) return [svg("path", { class: `${colour} dashed`, d })];
    const area = `${d}V${y(0)}H${x(first.timeS)}Z`;
    return [svg("path", { class: `${colour} area`, d: area }), svg("path", { class: colour, d })];
  });
  const legend = lines.map(({ label, colour, value }) =>
    html(`span.small.${colour}`, html("b", last ? value(last) : 0), ` ${label}`),
  );
  return html(
    "section.card",
    html("div.row", html("h2", title), ...legend),
    svg(
      "svg",
      { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": `${title} over time` },
      ...grid,
      ...paths,
      svg("text", { x: LEFT, y: HEIGHT - 3 }, clock(nowS - spanS)),
      svg("text", { x: WIDTH, y: HEIGHT - 3, "text-anchor": "end" }, clock(nowS)),
    ),
  );
}
