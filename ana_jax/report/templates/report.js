"use strict";

const queryAll = (selector, root = document) => [...root.querySelectorAll(selector)];
const readJson = (element) => JSON.parse(element.querySelector("script").textContent);

/** Copies a tile of the sprite sheet that `canvas.dataset.sheet` names onto `canvas`. */
function drawTile(canvas, tileIndex) {
  const sheet = document.getElementById(`${canvas.dataset.sheet}-sheet`);
  const columnCount = Number(sheet.dataset.columnCount), size = Number(sheet.dataset.tileSize);
  const x = (tileIndex % columnCount) * size, y = Math.floor(tileIndex / columnCount) * size;
  if (canvas.height !== size || canvas.width !== size) canvas.width = canvas.height = size;
  canvas.getContext("2d").drawImage(sheet, x, y, size, size, 0, 0, size, size);
}

function setUpSliders(section) {
  const { values, initialIndices } = readJson(section);
  const cards = queryAll(".code", section), startButtons = queryAll(".start-image", section);
  const playButton = section.querySelector("#play"), lastIndex = values.length - 1;
  let startIndex = 0, timer = null;

  const getTileIndex = (cardIndex, valueIndex) =>
    (startIndex * cards.length + cardIndex) * values.length + valueIndex;

  function setSlider(cardIndex, valueIndex) {
    const card = cards[cardIndex], slider = card.querySelector("input");
    const text = values[valueIndex].toFixed(2).replace("-", "−");
    slider.value = valueIndex;
    slider.ariaValueText = card.querySelector("output").value = text;
    drawTile(card.querySelector("canvas"), getTileIndex(cardIndex, valueIndex));
  }

  function selectStartImage(selectedIndex) {
    startIndex = selectedIndex;
    startButtons.forEach((button, index) => (button.ariaPressed = index === startIndex));
    cards.forEach((card, cardIndex) => {
      setSlider(cardIndex, initialIndices[startIndex][cardIndex]);
      queryAll(".thumbnails canvas", card).forEach((canvas, index, canvases) => {
        const valueIndex = Math.round((index * lastIndex) / (canvases.length - 1));
        drawTile(canvas, getTileIndex(cardIndex, valueIndex));
      });
    });
  }

  function setPlaying(isPlaying) {
    let frame = Math.round(lastIndex / 2);
    const showNextFrame = () => {
      const valueIndex = lastIndex - Math.abs((frame++ % (2 * lastIndex)) - lastIndex);
      cards.forEach((_, cardIndex) => setSlider(cardIndex, valueIndex));
    };
    clearInterval(timer);
    timer = isPlaying ? setInterval(showNextFrame, 90) : null;
    playButton.ariaPressed = isPlaying;
  }

  startButtons.forEach((button, index) => button.addEventListener("click", () => selectStartImage(index)));
  playButton.addEventListener("click", () => setPlaying(timer === null));
  cards.forEach((card, cardIndex) => {
    card.querySelector("input").addEventListener("input", (event) => {
      setPlaying(false);
      setSlider(cardIndex, event.target.valueAsNumber);
    });
  });
  selectStartImage(0);
}

const PLOTLY_CONFIG = { displayModeBar: false, responsive: true };
const MAX_HOVER_DISTANCE = 0.12; // From the pointer to a point, in units of the globe's radius.

function drawChart(plot) {
  const { data, layout } = readJson(plot);
  return Plotly.newPlot(plot, data, layout, PLOTLY_CONFIG);
}

async function drawGlobe(plot) {
  const { colorings, points, tileIndices, captions } = readJson(plot);
  const card = plot.closest(".globe"), menu = card.querySelector("select");
  const drawColoring = () => {
    const { data, layout } = colorings[menu ? menu.selectedIndex : 0].figure;
    if (plot.layout) layout.scene = plot.layout.scene; // A new coloring keeps the camera.
    return Plotly.react(plot, data, layout, PLOTLY_CONFIG);
  };
  menu?.addEventListener("change", drawColoring);
  // Without Ctrl, the wheel scrolls the page even while the pointer is over a globe.
  plot.addEventListener("wheel", (event) => event.ctrlKey || event.stopPropagation(), true);
  await drawColoring();
  // Plotly stores the camera only if the drag ends inside the plot.
  plot.on("plotly_relayouting", ({ "scene.camera": camera }) => camera && (plot.layout.scene.camera = camera));
  // The sphere mesh also emits events with coordinates, so a tap need not hit a point exactly.
  const showNearestPoint = ({ points: [{ x, y, z }] }) => {
    const distances = points.map((point) => Math.hypot(point[0] - x, point[1] - y, point[2] - z));
    const nearest = distances.indexOf(Math.min(...distances));
    if (distances[nearest] > MAX_HOVER_DISTANCE) return;
    queryAll(".preview canvas", card).forEach((canvas, index, canvases) => {
      canvas.hidden = false;
      drawTile(canvas, tileIndices[nearest] * canvases.length + index);
    });
    card.querySelector("figcaption").textContent = captions[nearest].join("\n");
  };
  plot.on("plotly_hover", showNearestPoint);
  plot.on("plotly_click", showNearestPoint);
}

/** Draws each plot when it approaches the viewport, so that the page loads quickly. */
const observer = new IntersectionObserver(
  (entries) => entries.forEach((entry) => entry.isIntersecting && drawPlot(entry.target)),
  { rootMargin: "400px" },
);

async function drawPlot(plot) {
  observer.unobserve(plot);
  await (plot.closest(".globe") ? drawGlobe : drawChart)(plot);
  plot.classList.add("drawn");
}

addEventListener("beforeprint", () => queryAll(".plot:not(.drawn, .globe *)").forEach(drawPlot));
addEventListener("load", () => {
  queryAll("canvas[data-tile]").forEach((canvas) => drawTile(canvas, Number(canvas.dataset.tile)));
  queryAll("#codes").forEach(setUpSliders);
  queryAll(".plot").forEach((plot) => observer.observe(plot));
});
