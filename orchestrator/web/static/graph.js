// Pan, zoom and search for the dependency graph.
"use strict";

const graph = document.getElementById("graph");
if (graph) {
  const MARGIN_PX = 28, PAN_STEP_PX = 80, DRAG_THRESHOLD_PX = 4;
  const MIN_READABLE_SCALE = 0.72, ZOOM_STEP = 1.3;
  const searchInput = document.querySelector("input[name=search]");
  // x and y are the SVG coordinates of the viewport's center. scale is pixels per SVG unit.
  const viewport = { x: 0, y: 0, scale: 1 };
  let dragDistancePx = 0;

  const updateViewBox = () => {
    const [width, height] = [graph.clientWidth / viewport.scale, graph.clientHeight / viewport.scale];
    graph.setAttribute("viewBox", [viewport.x - width / 2, viewport.y - height / 2, width, height].join(" "));
  };
  const panViewport = (deltaX, deltaY) => {
    viewport.x += deltaX / viewport.scale;
    viewport.y += deltaY / viewport.scale;
    updateViewBox();
  };
  // The point at (offsetX, offsetY) pixels from the center stays fixed.
  const zoomViewport = (factor, offsetX = 0, offsetY = 0) => {
    panViewport(offsetX, offsetY);
    viewport.scale = Math.min(3, Math.max(0.02, viewport.scale * factor));
    panViewport(-offsetX, -offsetY);
  };
  const fitGraph = () => {
    const { width, height } = graph.dataset;
    const scale = Math.min(1.1, (graph.clientWidth - 2 * MARGIN_PX) / width, (graph.clientHeight - 2 * MARGIN_PX) / height);
    Object.assign(viewport, { x: width / 2, y: height / 2, scale });
    updateViewBox();
  };
  const getOffsetFromCenter = (clientX, clientY) => {
    const bounds = graph.getBoundingClientRect();
    return [clientX - bounds.x - bounds.width / 2, clientY - bounds.y - bounds.height / 2];
  };
  const centerNode = (node) => {
    const bounds = node.getBoundingClientRect();
    panViewport(...getOffsetFromCenter(bounds.x + bounds.width / 2, bounds.y + bounds.height / 2));
  };
  // Leaves no empty space on one side while part of the graph is hidden on the other.
  const clampViewport = () => {
    for (const [axis, graphSize, clientSize] of [["x", graph.dataset.width, graph.clientWidth], ["y", graph.dataset.height, graph.clientHeight]]) {
      const halfExtent = Math.min((clientSize / 2 - MARGIN_PX) / viewport.scale, graphSize / 2);
      viewport[axis] = Math.min(Math.max(viewport[axis], halfExtent), graphSize - halfExtent);
    }
    updateViewBox();
  };
  // The server's search also ignores case and quote characters.
  const normalizeSearchText = (text) => text.trim().toLowerCase().replace(/[[\]"`]/g, "");
  const dimUnmatchedNodes = () => {
    const searchText = searchInput.value === searchInput.defaultValue ? "" : normalizeSearchText(searchInput.value);
    for (const node of graph.querySelectorAll(".node")) {
      node.classList.toggle("dimmed", !normalizeSearchText(node.dataset.name).includes(searchText));
    }
  };

  const zoomHandlers = { in: () => zoomViewport(ZOOM_STEP), out: () => zoomViewport(1 / ZOOM_STEP), fit: fitGraph };
  const keyHandlers = {
    ArrowLeft: () => panViewport(-PAN_STEP_PX, 0), ArrowRight: () => panViewport(PAN_STEP_PX, 0),
    ArrowUp: () => panViewport(0, -PAN_STEP_PX), ArrowDown: () => panViewport(0, PAN_STEP_PX),
    "+": zoomHandlers.in, "=": zoomHandlers.in, "-": zoomHandlers.out, 0: fitGraph,
  };
  for (const button of document.querySelectorAll("[data-zoom]")) {
    button.addEventListener("click", zoomHandlers[button.dataset.zoom]);
  }
  graph.addEventListener("keydown", (event) => {
    if (!keyHandlers[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    keyHandlers[event.key]();
  });
  graph.addEventListener("wheel", (event) => {
    event.preventDefault();
    zoomViewport(Math.exp(-event.deltaY / 500), ...getOffsetFromCenter(event.clientX, event.clientY));
  }, { passive: false });
  graph.addEventListener("pointerdown", () => (dragDistancePx = 0));
  graph.addEventListener("pointermove", (event) => {
    if (!event.buttons) return;
    dragDistancePx += Math.hypot(event.movementX, event.movementY);
    // With the pointer captured, the end of a drag does not click the node under it.
    if (dragDistancePx > DRAG_THRESHOLD_PX) graph.setPointerCapture(event.pointerId);
    panViewport(-event.movementX, -event.movementY);
  });
  graph.addEventListener("dragstart", (event) => event.preventDefault());
  // The listener is on the document, because a focus listener makes an SVG element focusable.
  document.addEventListener("focusin", ({ target }) => {
    if (target.matches(".node :focus-visible")) centerNode(target);
  });
  searchInput.addEventListener("input", dimUnmatchedNodes);
  document.addEventListener("pagerefreshed", dimUnmatchedNodes);
  addEventListener("resize", updateViewBox);

  fitGraph();
  if (viewport.scale < MIN_READABLE_SCALE) {
    zoomViewport(MIN_READABLE_SCALE / viewport.scale);
    const selectors = [".node.focused", ".node.errored", ".node.running", ".node"];
    centerNode(selectors.map((selector) => graph.querySelector(selector)).find(Boolean));
    clampViewport();
  }
}
