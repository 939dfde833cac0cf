// Puts a plot into its figure, with the values of the nearest point and a button that saves the chart.

// The maximum length of a saved chart's file name, in characters.
const LONGEST_FILE_NAME = 60;

// `openCell` is optional. It is called with the index of a point's cell.
function show(figure, { svg, spots }, openCell) {
  const caption = figure.querySelector("figcaption");
  const readout = make("p", { class: "readout", "aria-live": "polite" });
  const pointer = make("circle", { r: 6, fill: "none", stroke: "currentColor", "stroke-width": 2, display: "none" });
  let chosen = -1;
  const choose = index => {
    if (spots.length == 0) return;
    chosen = (index + spots.length) % spots.length;
    for (const [name, value] of [["cx", spots[chosen].x], ["cy", spots[chosen].y], ["display", "inline"]]) pointer.setAttribute(name, value);
    readout.textContent = spots[chosen].text;
  };
  const open = () => spots[chosen]?.row != null && openCell?.(spots[chosen].row);
  const chooseNearest = event => {
    const at = new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
    const distances = spots.map(spot => Math.hypot(spot.x - at.x, spot.y - at.y));
    choose(distances.indexOf(Math.min(...distances)));
  };
  // The first touch only shows a point's values, as a mouse does when it passes over the point.
  let wasChosen = false;
  svg.onpointermove = event => event.pointerType == "mouse" && chooseNearest(event);
  svg.onpointerdown = event => {
    const before = chosen;
    chooseNearest(event);
    wasChosen = before == chosen;
  };
  svg.onclick = () => wasChosen && open();
  svg.onkeydown = event => {
    const step = { ArrowRight: 1, ArrowLeft: -1 }[event.key];
    if (step) choose(chosen + step);
    else if (event.key == "Enter") open();
    else return;
    event.preventDefault();
  };
  const withoutPointer = svg.cloneNode(true);
  svg.append(pointer);
  for (const [name, value] of [["tabindex", 0], ["role", "img"], ["aria-label", caption.textContent]]) svg.setAttribute(name, value);
  const save = button("Save SVG", () => download(svgFile(withoutPointer, caption.textContent), caption.textContent));
  figure.replaceChildren(caption, svg, make("div", { class: "foot" }, readout, save));
}

// The chart as a file that can stand alone: dark on white, with its title, the model and the workload.
function svgFile(chart, title) {
  const { width, height } = chart.viewBox.baseVal;
  const heading = wrap(title, width, 8);
  const tested = [...document.querySelectorAll(".tested")].flatMap(line => wrap(line.textContent, width));
  const top = heading.length * FONT.line + 8;
  const inner = chart.cloneNode(true);
  for (const [name, value] of Object.entries({ x: 8, y: top, width, height })) inner.setAttribute(name, value);
  for (const part of inner.querySelectorAll(`[fill="${PAPER}"]`)) part.setAttribute("fill", "white");
  const size = { width: width + 16, height: top + height + tested.length * FONT.line + 8 };
  const file = make(
    "svg", { ...size, color: "#1b2330", "font-size": 13, "font-family": "system-ui, sans-serif" },
    make("rect", { ...size, fill: "white" }),
    labels(heading, 8, FONT.line, "start", { "font-weight": 600 }),
    inner,
    labels(tested, 8, top + height + FONT.line, "start", { "font-size": 11, opacity: 0.7 }),
  );
  return new XMLSerializer().serializeToString(file);
}

function download(text, title) {
  const href = URL.createObjectURL(new Blob([text], { type: "image/svg+xml" }));
  make("a", { href, download: `${title.replace(/[^\p{L}\p{N}]+/gu, "-").slice(0, LONGEST_FILE_NAME)}.svg` }).click();
}
