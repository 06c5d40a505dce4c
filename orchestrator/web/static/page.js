// The theme switch, keyboard shortcuts and live updates. Every page also works without JavaScript.
"use strict";

const REQUEST_TIMEOUT_MS = 30000;
const MAX_BACKOFF_MS = 30000;
// The user controls these attributes, so an update must not overwrite them.
const USER_STATE_ATTRIBUTES = new Set(["open", "viewBox"]);

const rootElement = document.documentElement;
if (localStorage.theme) rootElement.dataset.theme = localStorage.theme;

// Applies only the differences, so that focus, selection and scroll positions survive an update.
function patchNode(currentNode, newNode) {
  if (currentNode.isEqualNode(newNode)) return;
  if (currentNode.nodeName !== newNode.nodeName) return currentNode.replaceWith(newNode);
  if (currentNode.nodeType !== Node.ELEMENT_NODE) return void (currentNode.nodeValue = newNode.nodeValue);
  for (const name of new Set([...currentNode.getAttributeNames(), ...newNode.getAttributeNames()])) {
    const value = newNode.getAttribute(name);
    if (USER_STATE_ATTRIBUTES.has(name) || value === currentNode.getAttribute(name)) continue;
    if (value === null) currentNode.removeAttribute(name);
    else currentNode.setAttribute(name, value);
  }
  const [currentChildren, newChildren] = [[...currentNode.childNodes], [...newNode.childNodes]];
  newChildren.forEach((child, index) => (currentChildren[index] ? patchNode(currentChildren[index], child) : currentNode.append(child)));
  currentChildren.slice(newChildren.length).forEach((child) => child.remove());
}

async function refreshPage(mainElement) {
  const statusElement = document.getElementById("connection-status");
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
    if (response.status === 401) return location.reload();
    if (!response.ok) throw new Error(response.statusText);
    const newDocument = new DOMParser().parseFromString(await response.text(), "text/html");
    patchNode(mainElement, newDocument.querySelector("main"));
    document.title = newDocument.title;
    statusElement.textContent = "";
    document.dispatchEvent(new Event("pagerefreshed"));
  } catch {
    statusElement.textContent = "Out of date: the server or its store is not responding. Retrying.";
  }
}

async function pollForUpdates(mainElement, pauseButton) {
  let lastRefreshMs = 0;
  while (mainElement.dataset.refresh) {
    // A slow page is polled less often, so that open pages cannot saturate the server.
    const delayMs = Math.max(mainElement.dataset.refresh * 1000, Math.min(lastRefreshMs * 10, MAX_BACKOFF_MS));
    await new Promise((resolve) => setTimeout(resolve, delayMs));
    if (document.hidden || pauseButton.ariaPressed === "true") continue;
    const startedAt = performance.now();
    await refreshPage(mainElement);
    lastRefreshMs = performance.now() - startedAt;
  }
}

function toggleTheme() {
  const systemTheme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  rootElement.dataset.theme = localStorage.theme = (rootElement.dataset.theme ?? systemTheme) === "dark" ? "light" : "dark";
}

document.addEventListener("DOMContentLoaded", () => {
  const mainElement = document.getElementById("main");
  const pauseButton = document.getElementById("pause-button");
  pauseButton.hidden = !mainElement.dataset.refresh;
  pauseButton.addEventListener("click", () => {
    pauseButton.ariaPressed = pauseButton.ariaPressed !== "true";
    pauseButton.textContent = pauseButton.ariaPressed === "true" ? "Resume updates" : "Pause updates";
  });
  document.getElementById("theme-button").addEventListener("click", toggleTheme);
  // After an edit, the preview beside the form is stale.
  document.getElementById("submit-form")?.addEventListener("input", () => {
    document.getElementById("start-button")?.setAttribute("disabled", "");
  });
  for (const nameInput of document.querySelectorAll("input[name=by]")) {
    nameInput.value ||= localStorage.actorName ?? "";
    nameInput.addEventListener("change", () => (localStorage.actorName = nameInput.value));
  }
  pollForUpdates(mainElement, pauseButton);
});

document.addEventListener("keydown", (event) => {
  const searchInput = document.querySelector("input[name=search]") ?? document.querySelector("input[type=search]");
  if (event.key === "/" && searchInput && !event.target.closest("input, textarea, select")) {
    event.preventDefault();
    searchInput.focus();
    searchInput.select();
  }
});
